// What each state is called and which colour it gets. Only what is known to be healthy is green.
import { h } from "./dom.js";
import { duration } from "./format.js";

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
const WORKLOAD_HEALTH = {
  missing: { label: "Missing", tone: "bad" },
  down: { label: "Down", tone: "bad" },
  degraded: { label: "Degraded", tone: "warn" },
  unknown: { label: "Unknown", tone: "stale" },
  up: { label: "Up", tone: "ok" },
  done: { label: "Done", tone: "done" },
};
const INCIDENT_KINDS = {
  cloud: "Cloud failing",
  "node-offline": "Site offline",
  "node-failing": "Site failing",
  "workload-down": "Workload down",
  "workload-missing": "Workload missing",
  "crash-loop": "Crash loop",
};
export const LINK_TONES = { online: "ok", offline: "bad", conflict: "odd", unseen: "stale" };

const TRANSITIONAL_STATUS = /^(Pending|ContainerCreating|PodInitializing|Terminating|Running|NotReady|Init:\d+\/\d+)$/;
const NOTABLE_SKEW_S = 60;

export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const nodeBadge = ({ health }) => badge(NODE_HEALTH[health].tone, NODE_HEALTH[health].label);
export const workloadBadge = ({ health }) => badge(WORKLOAD_HEALTH[health].tone, WORKLOAD_HEALTH[health].label);
export const incidentBadge = ({ kind, muted_by: muted }) => badge(muted ? "stale" : "bad", INCIDENT_KINDS[kind]);

export function podTone(pod) {
  if (pod.stale || pod.health === "unknown") return "stale";
  if (pod.removed || pod.health === "done") return "done";
  if (pod.health === "up") return pod.status === "Terminating" ? "warn" : "ok";
  return TRANSITIONAL_STATUS.test(pod.status) ? "warn" : "bad";
}

export function podStatusText(pod) {
  const text = pod.status === "Running" && !pod.ready ? "Running, not ready" : pod.status;
  return pod.stale ? `Stale: was ${text}` : text;
}

export const podBadge = (pod) => badge(podTone(pod), podStatusText(pod));

export function skewText({ clock_skew_s: skew }) {
  if (Math.abs(skew ?? 0) < NOTABLE_SKEW_S) return null;
  return `${duration(Math.abs(skew) * 1000)} ${skew > 0 ? "ahead" : "behind"}`;
}

/** Why a node is not healthy. */
export const nodeCause = (node) => (node.health === "unseen" ? "it has not reported yet" : node.cause);
