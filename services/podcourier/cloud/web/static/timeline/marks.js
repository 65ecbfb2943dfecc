// What each stretch and crash on a lane is called, and how it is drawn.
import { now } from "../base/api.js";
import { count, dateTime, duration, number } from "../base/format.js";
import { OUTAGE_KINDS, WORKLOAD_HEALTH } from "../parts/health.js";

/** Each look has a colour, and a height or a pattern of its own. They are in the legend's order. */
export const LOOKS = {
  up: WORKLOAD_HEALTH.up,
  degraded: WORKLOAD_HEALTH.degraded,
  down: WORKLOAD_HEALTH.down,
  missing: WORKLOAD_HEALTH.missing,
  crash: { label: "Crash", tone: "bad" },
  offline: { label: "Offline", tone: "outage" },
  conflict: { label: "Conflict", tone: "odd" },
  planned: { label: "Planned", tone: "planned" },
  unknown: WORKLOAD_HEALTH.unknown,
  done: WORKLOAD_HEALTH.done,
};
const LINK_STATES = {
  online: { look: "up", label: "Online" },
  overdue: { look: "offline", label: "Overdue", cause: "its heartbeats have stopped" },
  unseen: { look: "unknown", label: "Unseen", cause: "it had not reported yet" },
};
const OUTAGE_LABELS = { link: "Link down", power: "Power cut", shutdown: "Shut down", agent: "Agent stopped" };

function wordsOf({ state, planned, cause, outage_kind: kind, until }) {
  if (planned && state !== "done") {
    const then = `${LOOKS[state].label.toLowerCase()}${cause ? `: ${cause}` : ""}`;
    return { look: "planned", label: "Planned", cause: `closed or in a planned silence, and ${then}` };
  }
  if (kind) return { look: "offline", label: OUTAGE_LABELS[kind], cause: OUTAGE_KINDS[kind] };
  if (state === "offline" && !until) {
    return { look: state, label: "Offline", cause: `${cause}; no more is known while the site is away` };
  }
  return { look: state, label: LOOKS[state]?.label, cause, ...LINK_STATES[state] };
}

export function stretchMark(stretch) {
  const words = wordsOf(stretch);
  const worst = `the worst of ${number(stretch.merged)} short stretches`;
  return {
    ...words,
    cause: stretch.merged > 1 ? [worst, words.cause].filter(Boolean).join(": ") : words.cause,
    from: Date.parse(stretch.since),
    until: stretch.until ? Date.parse(stretch.until) : now(),
    isOpen: !stretch.until,
    outage: stretch.until && stretch.outage,
  };
}

export function crashMark({ since, until, times }) {
  const label = times === 1 ? "Crash" : count(times, "crash", "crashes");
  return { look: "crash", label, from: Date.parse(since), until: Date.parse(until) };
}

export function timesOf({ from, until, isOpen }) {
  const exact = (time, options) => dateTime(time, { second: "2-digit", ...options });
  if (isOpen) return `since ${exact(from)}`;
  if (from === until) return exact(from);
  const isSameDay = new Date(from).toDateString() === new Date(until).toDateString();
  const end = exact(until, isSameDay && { year: undefined, month: undefined, day: undefined });
  return `${exact(from)} to ${end} (${duration(until - from)})`;
}

export const describe = (mark) => `${mark.label}, ${timesOf(mark)}${mark.cause ? `: ${mark.cause}` : ""}`;
