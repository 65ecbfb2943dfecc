// The choice of a timeline's span. It is `since` and `until` in the address, as the API takes them.
import { now } from "../base/api.js";
import { h } from "../base/dom.js";
import { currentRoute, withParams } from "../base/routes.js";

const [EVENING, MORNING] = [18, 8];
const SHORTEST_MS = 60_000;

const isoTime = (time) => new Date(Math.max(time, 0)).toISOString().replace(/\.\d+Z/, "Z");
const spanAddress = (span) => withParams({ outage: null, changes: null, crashes: null, lanes: null, ...span });
const between = (from, until) => ({ since: isoTime(from), until: until < now() ? isoTime(until) : null });

function lastNight() {
  const today = new Date(now());
  const at = (day, hour) => new Date(today.getFullYear(), today.getMonth(), today.getDate() + day, hour);
  return { since: isoTime(at(-1, EVENING)), until: isoTime(at(0, MORNING)) };
}

/** The address that shows a mark with some room on each side. */
export function zoomAddress({ from, until }) {
  const room = Math.max((until - from) / 4, SHORTEST_MS / 2);
  return spanAddress(between(from - room, until + room));
}

/** Links that set `since` and `until`; `choices` maps each text to the two. */
export function spanTabs(choices, address) {
  const { parameters } = currentRoute();
  const tab = ([text, { since, until }]) => {
    const isCurrent = since === parameters.since && until === parameters.until;
    return h("a", { href: address({ since, until }), "aria-current": isCurrent && "true" }, text);
  };
  return h("nav.tabs", { "aria-label": "Time" }, Object.entries(choices).map(tab));
}

/** With no span in the address, a site's timeline shows a day, and a pod's all its life. */
export function spanControls(timeline, isPod) {
  const choices = {
    "1h": { since: "1h" },
    "6h": { since: "6h" },
    "Last night": lastNight(),
    "24h": isPod ? { since: "24h" } : {},
    "7d": { since: "7d" },
    ...(isPod ? { All: {} } : { "30d": { since: "30d" } }),
  };
  const [from, until] = [Date.parse(timeline.since), Date.parse(timeline.until)];
  const step = (text, label, shift, exists) => {
    // With a `tabindex`, it keeps the focus when it loses its `href`.
    const target = exists ? { href: spanAddress(between(from + shift, until + shift)) } : { "aria-disabled": true, tabindex: -1 };
    return h("a.button", { ...target, "aria-label": label, title: label }, text);
  };
  const later = Math.min(until - from, now() - until);
  const steps = !timeline.error && [
    step("‹", "Earlier", from - until, timeline.began_at && Date.parse(timeline.began_at) < from),
    step("›", "Later", later, !timeline.reaches_now),
  ];
  return h("div.spans", spanTabs(choices, spanAddress), steps);
}
