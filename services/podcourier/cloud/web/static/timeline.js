// A pod's or a node's history: lanes along a time axis, and the list of changes.
import { now } from "./api.js";
import { h } from "./dom.js";
import { count, dateTime, duration, elapsed, timestamp } from "./format.js";
import { LINK_TONES, badge, podStatusText, podTone } from "./health.js";
import { code, empty, note, pager, podLink } from "./widgets.js";

const TICKS = [0, 1 / 4, 1 / 2, 3 / 4];
const SHORT_AXIS_MS = 10 * 60_000;

const segment = (tone, title, since, until) => ({
  tone,
  title,
  from: Date.parse(since),
  until: until ? Date.parse(until) : now(),
});

export function linkLane(node) {
  const lane = node.spells.toReversed().map((interval) => {
    const title = `${interval.state} for ${elapsed(interval)} from ${dateTime(interval.since)}`;
    const tone = interval.state === "offline" ? "outage" : LINK_TONES[interval.state];
    return segment(tone, title, interval.since, interval.until);
  });
  if (node.health === "overdue") lane.push(segment("outage", "overdue", node.last_seen));
  return lane;
}

/** `changes` come newest first. What follows a stale pod's last report is not known. */
export function podLane(changes, staleSince) {
  const lane = changes.map((change, index) => {
    const title = `${podStatusText(change)} from ${dateTime(change.at)}`;
    return segment(podTone(change), title, change.at, changes[index - 1]?.at);
  });
  return [...lane.reverse(), ...(staleSince ? [segment("stale", "not known", staleSince)] : [])];
}

/** `rows` maps each lane's name to its segments; the axis runs from `start` to now. */
export function lanes(start, rows) {
  const span = Math.max(now() - start, 1);
  const percent = (time) => ((100 * (Math.max(time, start) - start)) / span).toFixed(2);
  const bar = ({ tone, title, from, until }) =>
    until >= start && h(`span.${tone}`, { title, style: `--from: ${percent(from)}%; right: ${100 - percent(until)}%` });
  const lane = ([name, segments]) => [note(name), h("div.lane", segments.map(bar))];
  const precision = span < SHORT_AXIS_MS ? { month: undefined, day: undefined, second: "2-digit" } : {};
  const axis = h("div.axis", TICKS.map((tick) => note(dateTime(start + tick * span, precision))), note("now"));
  return h("div.lanes", { "aria-hidden": true }, Object.entries(rows).map(lane), h("span"), axis);
}

/** In a list of several pods, a pod's first change counts too, since an upgrade usually creates a new pod. */
function hasNewImages(change, earlier, withPod) {
  const older = earlier.find(({ uid, name }) => uid === change.uid && name === change.name);
  return older ? older.images.join() !== change.images.join() : withPod;
}

function entry(change, earlier, { withPod, stale }) {
  const tone = stale && podTone(change) === "ok" ? "done" : podTone(change);
  const status = badge(tone, podStatusText(change));
  const details = [
    change.restarts > 0 && !change.removed && note(count(change.restarts, "restart")),
    hasNewImages(change, earlier, withPod) && change.images.map(code),
    change.delivery === "late" && note(`waited ${elapsed({ since: change.at, until: change.received_at })}`),
    !change.at_is_known && note(`the time is a guess; the site's clock said ${dateTime(change.observed_at)}`),
  ];
  return h(
    `li.change.${tone}`,
    { "data-key": change.id },
    timestamp(change.at),
    h("div", withPod && podLink(change), status, details, change.cause && h("p", change.cause)),
  );
}

function caption({ outage }) {
  if (!outage) {
    return [h("strong", "Delivered late"), "The broker or the cloud may have been down."];
  }
  const length = duration(Date.parse(outage.until) - Date.parse(outage.since));
  return [h("strong", "Recorded offline"), `The site was offline for ${length}, until ${dateTime(outage.until)}.`];
}

/** Changes that were delivered late are grouped, in one block for each outage. */
export function changeList(history, { withPod = false, stale = false, parameter = "offset" } = {}) {
  if (history.items.length === 0) return [empty("No changes are on record here."), pager(history, parameter)];
  const runs = [];
  history.items.forEach((change, index) => {
    const group = change.outage?.id ?? (change.delivery === "late" ? "late" : null);
    if (runs.at(-1)?.group !== group) runs.push({ group, first: change, entries: [] });
    runs.at(-1).entries.push(entry(change, history.items.slice(index + 1), { withPod, stale }));
  });
  const block = ({ group, first, entries }) => {
    if (group === null) return entries;
    return h("li.offline", { "data-key": `run-${first.id}` }, h("header", caption(first)), h("ol", entries));
  };
  return [h("ol.changes", runs.map(block)), pager(history, parameter)];
}
