// Lanes along one time axis.
//
// A lane is a list box: one stop of Tab, in which the arrows move from mark to mark. A click or a tap takes the
// nearest mark. The chosen one is described right under its lane, where a phone shows it too.
import { get, getInBackground, onStatus } from "../base/api.js";
import { h, update } from "../base/dom.js";
import { count, dateTime, duration } from "../base/format.js";
import { currentRoute } from "../base/routes.js";
import { outageLink } from "../parts/changes.js";
import { crashDetails } from "../parts/crashes.js";
import { badge } from "../parts/health.js";
import { card, empty, link, note, pager, workloadLink } from "../parts/widgets.js";
import { LOOKS, crashMark, describe, stretchMark, timesOf } from "./marks.js";
import { spanControls, zoomAddress } from "./spans.js";
import { ticks } from "./ticks.js";

const LANES = 20;
const REACH_PX = 10;
const TICK_PX = 70;
const LETTER_PX = 7;
const STEP_KEYS = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };

let shown = null; // The chart on the page: its subject, its times and its lanes.
let chosen = null; // A time in a lane. Unlike a mark's place, that survives a refresh.

const percent = (time) => (100 * (Math.min(Math.max(time, shown.from), shown.until) - shown.from)) / (shown.until - shown.from);
const place = ({ from, until }) => `--from: ${percent(from).toFixed(2)}%; --until: ${percent(until).toFixed(2)}%`;
const isCrash = (mark) => mark.look === "crash";

function chosenMark(lane) {
  if (chosen?.lane !== lane.key) return null;
  const holds = (mark) => mark.from <= chosen.at && (chosen.at <= mark.until || mark.isOpen);
  return lane.marks.findLast((mark) => isCrash(mark) === chosen.isCrash && holds(mark));
}

function choose(lane, mark) {
  chosen = mark && { lane: lane.key, isCrash: isCrash(mark), at: Math.max(mark.from, shown.from) };
  update(document.querySelector(".chart"), chartContent());
}

function step(lane, by) {
  const index = lane.marks.indexOf(chosenMark(lane));
  const from = index < 0 && by < 0 ? lane.marks.length : index;
  choose(lane, lane.marks[Math.min(Math.max(from + by, 0), lane.marks.length - 1)]);
}

function crashOf({ namespace, workload }, mark) {
  const [since, until] = [mark.from, mark.until + 1].map((time) => new Date(time).toISOString());
  const found = getInBackground("crashes", { ...shown.subject, namespace, workload, since, until, limit: 1 });
  return found?.items[0] ? crashDetails(found.items[0]) : note(found?.error ?? "Reading the crash…");
}

function readout(lane, mark) {
  const button = (text, label, action) => h("button", { type: "button", "aria-label": label, title: label, "data-action": action }, text);
  return h(
    "div.readout",
    h("header", badge(LOOKS[mark.look].tone, mark.label), h("span", timesOf(mark))),
    mark.cause && h("p", mark.cause),
    isCrash(mark) && crashOf(lane, mark),
    h(
      "footer",
      link(zoomAddress(mark), "Zoom in"),
      mark.outage && outageLink(mark),
      h("span", button("‹", "Previous stretch", "ArrowLeft"), button("›", "Next stretch", "ArrowRight"), button("×", "Close", "Escape")),
    ),
  );
}

function laneRow(lane) {
  const current = chosenMark(lane);
  const option = (mark) => {
    const [isChosen, text] = [mark === current, describe(mark)];
    const settings = { role: "option", id: isChosen && "chosen-mark", "aria-selected": String(isChosen), "aria-label": text };
    return h(`span.mark.is-${mark.look}.${LOOKS[mark.look].tone}`, { ...settings, title: text, style: place(mark) }, h("b", mark.label));
  };
  const settings = { role: "listbox", tabindex: 0, "aria-orientation": "horizontal", "aria-label": lane.name };
  return h(
    "div.lane-row",
    { "data-key": lane.key },
    h("div.lane-name", lane.title),
    h("div.lane", { ...settings, "aria-activedescendant": current && "chosen-mark" }, lane.marks.map(option)),
    h("div.lane-sum", lane.sums.filter(Boolean).map((text) => note(text))),
    current && readout(lane, current),
  );
}

/** About how wide timeline.css makes a lane. */
const lanePixels = () => (innerWidth > 720 ? Math.min(innerWidth, 1440) - 380 : innerWidth - 60);

/** Each outage's kind in words, with a line down to it. Where two would overlap, the longer outage keeps its words. */
function outageLabels(outages) {
  const placed = [];
  for (const mark of outages.toSorted((a, b) => b.until - b.from - (a.until - a.from))) {
    const half = (50 * (mark.label.length + 1) * LETTER_PX) / lanePixels();
    const at = (percent(mark.from) + percent(mark.until)) / 2;
    const middle = Math.min(Math.max(at, half), 100 - half);
    if (placed.every((each) => Math.abs(each.middle - middle) >= each.half + half)) placed.push({ ...mark, at, middle, half });
  }
  const left = (share) => ({ style: `--from: ${share.toFixed(2)}%` });
  return placed.map(({ label, at, middle }) => [h("span", left(middle), label), h("i", left(at))]);
}

function chartContent() {
  const times = ticks(shown.from, shown.until, lanePixels() / TICK_PX);
  const at = (time) => place({ from: time, until: time });
  const isInside = ({ time }) => Math.abs(percent(time) - 50) < 50 - 2000 / lanePixels();
  const label = ({ time, text, isMidnight }) => h(isMidnight ? "strong" : "span", { style: at(time) }, text);
  const outages = shown.lanes[0].marks.filter(({ look }) => look === "offline");
  // The lanes stay through a change of the span, so that "Zoom in" keeps the focus.
  const rowsKey = JSON.stringify([shown.subject, currentRoute().parameters.lanes]);
  return [
    h(
      "div.backdrop",
      outages.map((mark) => h("span.band", { style: place(mark) })),
      times.map(({ time }) => h("span.rule", { style: at(time) })),
    ),
    h("div.axis", { "aria-hidden": true }, times.filter(isInside).map(label)),
    outages.length > 0 && h("div.axis.outage", { "data-key": "outages", "aria-hidden": true }, outageLabels(outages)),
    h("div.lane-rows", { "data-key": rowsKey, "data-steady": "" }, shown.lanes.map(laneRow)),
  ];
}

function lanesOf(timeline, isPod) {
  const marks = ({ stretches, crashes }) =>
    [...crashes.map(crashMark), ...stretches.map(stretchMark)].sort((a, b) => a.from - b.from);
  const time = ({ down_s: seconds }, state) => seconds > 0 && `${duration(seconds * 1000)} ${state}`;
  const namesakes = Map.groupBy(timeline.items, (each) => each.workload);
  const lane = (each) => ({
    ...each,
    key: JSON.stringify([each.namespace, each.workload]),
    name: isPod ? "Pod" : each.workload,
    title: isPod ? "Pod" : [workloadLink(each), namesakes.get(each.workload).length > 1 && note(each.namespace)],
    marks: marks(each),
    sums: [time(each, "down"), each.crash_count > 0 && count(each.crash_count, "crash", "crashes")],
  });
  const site = { key: "site", name: "Site", title: "Site", marks: marks(timeline.link), sums: [time(timeline.link, "offline")] };
  return [site, ...timeline.items.map(lane)];
}

function caption() {
  const looks = new Set(shown.lanes.flatMap((lane) => lane.marks.map((mark) => mark.look)));
  const key = ([look, { label, tone }]) => looks.has(look) && h("span", h(`i.mark.is-${look}.${tone}`), label);
  const span = `${dateTime(shown.from)} to ${dateTime(shown.until, { timeZoneName: "short" })}`;
  return h("div.caption", h("div.legend", Object.entries(LOOKS).map(key)), note(`${span}. Select a stretch to see its cause.`));
}

/** `subject` is a node, or a node and a UID. A bad span in the address gives an `error`, so that the page stays. */
export function getTimeline(subject) {
  const { since, until, lanes: offset } = currentRoute().parameters;
  const asError = onStatus(400, ({ message }) => ({ error: message }));
  return get("timeline", { ...subject, since, until, offset, limit: LANES }).catch(asError);
}

export function timelineCard(subject, timeline) {
  const isPod = Boolean(subject.uid);
  const framed = (...content) => card("Timeline", spanControls(timeline, isPod), content);
  if (timeline.error) return framed(empty(timeline.error));
  if (JSON.stringify(subject) !== JSON.stringify(shown?.subject)) chosen = null;
  shown = { subject, from: Date.parse(timeline.since), until: Date.parse(timeline.until), lanes: lanesOf(timeline, isPod) };
  if (shown.lanes.every((lane) => lane.marks.length === 0)) return framed(empty("Nothing is on record for this time."));
  return framed(h("div.chart", { "data-key": "chart" }, chartContent()), caption(), pager(timeline, "lanes"));
}

/** A narrow mark of trouble is taken from a little way off, since a finger cannot hit it. */
function nearestMark(lane, element, x) {
  const distance = (index) => {
    const { left, right, width } = element.children[index].getBoundingClientRect();
    const away = Math.max(left - x, x - right, 0);
    return width < 2 * REACH_PX && lane.marks[index].look !== "up" ? away - REACH_PX : away;
  };
  const distances = lane.marks.map((_, index) => distance(index));
  return lane.marks[distances.indexOf(Math.min(...distances))];
}

const laneAt = (element) => shown?.lanes.find(({ key }) => key === element.closest(".lane-row")?.dataset.key);

function act(element, key) {
  if (key !== "Escape") return step(laneAt(element), STEP_KEYS[key]);
  element.closest(".lane-row").querySelector(".lane").focus();
  choose(laneAt(element), null);
}

addEventListener("click", ({ target, clientX }) => {
  const [lane, element] = [laneAt(target), target.closest(".lane")];
  if (!lane) return;
  if (target.dataset.action) return act(target, target.dataset.action);
  if (!element) return;
  const hit = lane.marks[[...element.children].indexOf(target.closest(".mark"))];
  choose(lane, hit && hit.look !== "up" ? hit : nearestMark(lane, element, clientX));
});
addEventListener("keydown", (event) => {
  const isStep = event.key in STEP_KEYS && event.target.matches(".lane") && !event.altKey && !event.metaKey;
  if (!laneAt(event.target) || !(isStep || event.key === "Escape")) return;
  event.preventDefault();
  act(event.target, event.key);
});
