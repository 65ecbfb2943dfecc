// What each of the API's states is called, and which colour it gets. Nothing here judges: it looks words up.
import { h } from "../base/dom.js";
import { count, duration } from "../base/format.js";

export const NODE_HEALTH = {
  conflict: { label: "Conflict", tone: "odd" },
  offline: { label: "Offline", tone: "bad" },
  overdue: { label: "Overdue", tone: "bad" },
  stuck: { label: "Stuck", tone: "odd" },
  "source-failing": { label: "Source failing", tone: "odd" },
  "disk-failing": { label: "Disk failing", tone: "odd" },
  unknown: { label: "Not judged", tone: "odd" },
  degraded: { label: "Degraded", tone: "warn" },
  unseen: { label: "Unseen", tone: "stale" },
  healthy: { label: "Healthy", tone: "ok" },
};
export const WORKLOAD_HEALTH = {
  missing: { label: "Missing", tone: "bad" },
  down: { label: "Down", tone: "bad" },
  degraded: { label: "Degraded", tone: "warn" },
  unknown: { label: "Unknown", tone: "stale" },
  up: { label: "Up", tone: "ok" },
  done: { label: "Done", tone: "done" },
};
export const INCIDENT_KINDS = {
  cloud: "Cloud",
  "node-offline": "Site offline",
  "node-failing": "Site failing",
  "workload-down": "Workload down",
  "workload-missing": "Workload missing",
  "crash-loop": "Crash loop",
};

export const OUTAGE_KINDS = {
  link: "the link was down",
  power: "the machine lost power or crashed",
  shutdown: "the machine was shut down",
  agent: "the agent was not running",
};
const POD_TONES = { up: "ok", down: "bad", done: "done" };
const NOTABLE_SKEW_S = 60;

export const badge = (tone, text) => h(`span.badge.${tone}`, text);

/** A badge of the present state. freshness.js rewords a green one when the page is not current. */
function presentBadge({ tone, label }) {
  return h(`span.badge.${tone}`, { "data-otherwise": tone === "ok" && "Not known" }, label);
}

export const nodeBadge = ({ health }) => presentBadge(NODE_HEALTH[health]);
export const workloadBadge = ({ health }) => presentBadge(WORKLOAD_HEALTH[health]);
export const incidentTone = ({ ended_at: ended, muted_by: muted }) => (ended ? "done" : muted ? "stale" : "bad");
export const incidentBadge = (incident) => badge(incidentTone(incident), INCIDENT_KINDS[incident.kind]);

export function podTone(pod) {
  if (pod.stale) return "stale";
  if (pod.removed) return "done";
  // A pod can be ready while its status says Unknown or Terminating. Green would contradict that word.
  return pod.health === "up" && pod.status !== "Running" ? "quiet" : (POD_TONES[pod.health] ?? "stale");
}

export function podStatusText(pod) {
  const text = pod.status === "Running" && !pod.ready ? "Running, not ready" : pod.status;
  return pod.stale ? `Stale: was ${text}` : text;
}

export const podBadge = (pod) => presentBadge({ tone: podTone(pod), label: podStatusText(pod) });
export const backlogText = (node) => (node.backlog_known ? count(node.backlog, "change") : "Not known");

export function skewText({ clock_skew_s: skew }) {
  if (Math.abs(skew ?? 0) < NOTABLE_SKEW_S) return null;
  return `${duration(Math.abs(skew) * 1000)} ${skew > 0 ? "ahead" : "behind"}`;
}

/** Why a node is not healthy. */
export const nodeCause = (node) => (node.health === "unseen" ? "it has not reported yet" : node.cause);
