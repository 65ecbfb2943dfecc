// A pod's or a node's past: lanes along a time axis, and the list of changes.
import { now } from "./api.js";
import { h } from "./dom.js";
import { count, duration, instant, lasted, moment } from "./format.js";
import { LINK_TONES, badge, podTone, podWords } from "./health.js";
import { code, empty, note, pager, podLink } from "./widgets.js";

const TICKS = [0, 1 / 4, 1 / 2, 3 / 4];
const SHORT_AXIS_MS = 10 * 60_000;

const stretch = (tone, title, since, until) => ({
  tone,
  title,
  from: Date.parse(since),
  until: until ? Date.parse(until) : now(),
});

export function linkLane(node) {
  const lane = node.spells.toReversed().map((spell) => {
    const title = `${spell.state} for ${lasted(spell)} from ${moment(spell.since)}`;
    return stretch(spell.state === "offline" ? "outage" : LINK_TONES[spell.state], title, spell.since, spell.until);
  });
  if (node.health === "overdue") lane.push(stretch("outage", "overdue", node.last_seen));
  return lane;
}

/** `changes` come newest first. What follows a stale pod's last report is not known. */
export function podLane(changes, staleSince) {
  const lane = changes.map((change, index) => {
    const title = `${podWords(change)} from ${moment(change.at)}`;
    return stretch(podTone(change), title, change.at, changes[index - 1]?.at);
  });
  return [...lane.reverse(), ...(staleSince ? [stretch("stale", "not known", staleSince)] : [])];
}

/** `rows` maps each lane's name to its stretches; the axis runs from `start` to now. */
export function lanes(start, rows) {
  const span = Math.max(now() - start, 1);
  const percent = (time) => ((100 * (Math.max(time, start) - start)) / span).toFixed(2);
  const bar = ({ tone, title, from, until }) =>
    until >= start && h(`span.${tone}`, { title, style: `--from: ${percent(from)}%; right: ${100 - percent(until)}%` });
  const lane = ([name, stretches]) => [note(name), h("div.lane", stretches.map(bar))];
  const precision = span < SHORT_AXIS_MS ? { month: undefined, day: undefined, second: "2-digit" } : {};
  const axis = h("div.axis", TICKS.map((tick) => note(moment(start + tick * span, precision))), note("now"));
  return h("div.lanes", { "aria-hidden": true }, Object.entries(rows).map(lane), h("span"), axis);
}

/** Among several pods, each also names its images where it first appears, as an upgrade is mostly a new pod. */
function hasNewImages(change, earlier, withPod) {
  const older = earlier.find(({ uid, name }) => uid === change.uid && name === change.name);
  return older ? older.images.join() !== change.images.join() : withPod;
}

function entry(change, earlier, { withPod, stale }) {
  const tone = stale && podTone(change) === "ok" ? "done" : podTone(change);
  const details = [
    change.restarts > 0 && !change.removed && note(count(change.restarts, "restart")),
    hasNewImages(change, earlier, withPod) && change.images.map(code),
    change.delivery === "late" && note(`waited ${lasted({ since: change.at, until: change.received_at })}`),
    !change.at_is_known && note(`time of arrival; the site's clock said ${moment(change.observed_at)}`),
  ];
  return h(
    `li.change.${tone}`,
    { "data-key": change.id },
    instant(change.at),
    h("div", withPod && podLink(change), badge(tone, podWords(change)), details, change.cause && h("p", change.cause)),
  );
}

function caption({ outage }) {
  if (!outage) {
    return [h("strong", "Delivered late"), "by the site's clock. The broker or the cloud may have been down."];
  }
  const length = duration(Date.parse(outage.until) - Date.parse(outage.since));
  return [h("strong", "Recorded offline"), `The link was down for ${length}, until ${moment(outage.until)}.`];
}

/** Changes that waited at the site are set apart, in one block for each outage. */
export function changeList(history, { withPod = false, stale = false, parameter = "offset" } = {}) {
  if (history.items.length === 0) return [empty("No changes are on record here."), pager(history, parameter)];
  const runs = [];
  history.items.forEach((change, index) => {
    const wait = change.outage?.id ?? (change.delivery === "late" ? "late" : null);
    if (runs.at(-1)?.wait !== wait) runs.push({ wait, first: change, entries: [] });
    runs.at(-1).entries.push(entry(change, history.items.slice(index + 1), { withPod, stale }));
  });
  const block = ({ wait, first, entries }) =>
    wait === null ? entries : h("li.offline", { "data-key": `run-${first.id}` }, h("header", caption(first)), h("ol", entries));
  return [h("ol.changes", runs.map(block)), pager(history, parameter)];
}
