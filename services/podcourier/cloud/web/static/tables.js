// The tables of nodes, pods, workloads and incidents, which several pages show.
import { h } from "./dom.js";
import { age, ago, count, dateTime, number } from "./format.js";
import { incidentBadge, nodeBadge, nodeCause, podBadge, skewText, workloadBadge } from "./health.js";
import { code, meter, nodeLink, note, podLink, table, workloadLink } from "./widgets.js";

const STALE_CAUSES = {
  conflict: "its node's name is in conflict",
  stuck: "its node's changes do not arrive",
  "source-failing": "its node cannot read a source",
};

const clipped = (text) => text && h("span.clipped", { title: text }, text);
const since = (time) => time && [age(time), note(dateTime(time))];

function nodeNotes(node) {
  const notes = [
    nodeCause(node),
    node.backlog > 0 && `${count(node.backlog, "change")} waiting`,
    skewText(node) && `clock ${skewText(node)}`,
  ];
  return clipped(notes.filter(Boolean).join(" · "));
}

function podCount(node) {
  if (node.stale) return node.pods > 0 ? `${number(node.pods)} stale` : null;
  return `${number(node.pods - node.not_ready - node.unknown_pods)}/${number(node.pods)}`;
}

export function nodeTable(nodes, { brief = false } = {}) {
  return table(nodes, (node) => node.node, {
    "Node.name": nodeLink,
    "State.state": nodeBadge,
    "For.tight": (node) => since(node.since),
    "Why.prose": nodeNotes,
    "Pods.figure": !brief && podCount,
    "Last seen.tight": !brief && ((node) => ago(node.last_seen)),
    "Agent.tight": !brief && ((node) => node.agent_version),
  });
}

function podCause(pod) {
  if (!pod.stale) return clipped(pod.cause);
  if (["offline", "overdue"].includes(pod.node_health)) return ["its node was last heard ", ago(pod.last_seen)];
  return STALE_CAUSES[pod.node_health] ?? clipped(pod.cause);
}

export function podTable(pods, { brief = false, nodes = true } = {}) {
  const where = (pod) => (brief ? note("on ", nodeLink(pod)) : note(pod.namespace));
  return table(pods, (pod) => `${pod.node}/${pod.uid}`, {
    "Pod.name": (pod) => [podLink(pod), where(pod)],
    "Node.host": nodes && !brief && nodeLink,
    "Status.state": podBadge,
    "For.tight": (pod) => !pod.stale && age(pod.since),
    "Ready.figure": !brief && ((pod) => `${pod.ready_containers}/${pod.total_containers}`),
    "Restarts.figure": !brief && ((pod) => number(pod.restarts)),
    "Image.prose": !brief && ((pod) => pod.images.filter(Boolean).map((image) => h("div", code(image)))),
    "Why.prose": podCause,
  });
}

export function workloadTable(workloads) {
  const parts = ({ pods, not_ready: down, stale }) => [["ok", pods - down - stale], ["warn", down], ["stale", stale]];
  return table(workloads, (each) => each.workload, {
    "Workload.name": workloadLink,
    "Health.bar": (each) => meter(parts(each)),
    "Nodes.figure": (each) => number(each.nodes),
    "Pods.figure": (each) => number(each.pods),
    "Not ready.figure": (each) => each.not_ready > 0 && number(each.not_ready),
    "Stale.figure": (each) => each.stale > 0 && number(each.stale),
    "Absent at.figure": (each) => each.absent > 0 && count(each.absent, "node"),
  });
}

export function nodeWorkloadTable(workloads) {
  return table(workloads, (each) => `${each.namespace}/${each.workload}`, {
    "Workload.name": (each) => [workloadLink(each), note(each.namespace)],
    "Health.state": workloadBadge,
    "For.tight": (each) => since(each.since),
    "Up.figure": (each) => each.health !== "unknown" && `${number(each.up_pods)}/${number(each.pods)}`,
    "Why.prose": (each) => each.health !== "unknown" && clipped(each.cause),
  });
}

export function incidentTable(incidents) {
  return table(incidents, (each) => each.id, {
    "Incident.state": incidentBadge,
    "Workload.name": (each) => each.workload && [workloadLink(each), note(each.namespace)],
    "For.tight": (each) => since(each.started_at),
    "Why.prose": (each) => each.cause,
    "Muted by.prose": (each) => each.muted_by,
  });
}
