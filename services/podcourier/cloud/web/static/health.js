// What each state is called and which colour it gets. Only what is known to be healthy is green.
import { h } from "./dom.js";
import { count, duration } from "./format.js";

export const NODE_HEALTH = {
  conflict: { label: "Conflict", tone: "odd" },
  offline: { label: "Offline", tone: "bad" },
  overdue: { label: "Overdue", tone: "bad" },
  "source-failing": { label: "Source failing", tone: "odd" },
  degraded: { label: "Degraded", tone: "warn" },
  unseen: { label: "Unseen", tone: "stale" },
  healthy: { label: "Healthy", tone: "ok" },
};
export const LINK_TONES = { online: "ok", offline: "bad", conflict: "odd", unseen: "stale" };

const TRANSITIONAL_STATUS = /^(Pending|ContainerCreating|PodInitializing|Terminating|Running|NotReady|Init:\d+\/\d+)$/;
const NOTABLE_SKEW_S = 60;

export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const nodeBadge = ({ health }) => badge(NODE_HEALTH[health].tone, NODE_HEALTH[health].label);

export function podTone(pod) {
  if (pod.stale) return "stale";
  if (pod.removed || pod.phase === "Succeeded") return "done";
  if (pod.ready) return pod.status === "Terminating" ? "warn" : "ok";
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
export function nodeCause(node) {
  return {
    conflict: node.reason ?? "two machines report under this name",
    offline: node.reason ?? "the link is down",
    overdue: "3 heartbeats missed",
    "source-failing": node.source_error,
    degraded: `${count(node.not_ready, "pod")} not ready`,
    unseen: "enrolled, and has not reported yet",
  }[node.health];
}
