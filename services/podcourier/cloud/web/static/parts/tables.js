// The tables of sites, pods and workloads, which several pages show.
import { h } from "../base/dom.js";
import { age, ago, count, dateTime, number, timestamp } from "../base/format.js";
import { WORKLOAD_HEALTH, nodeBadge, nodeCause, podBadge, skewText, workloadBadge } from "./health.js";
import { claim, code, meter, nodeLink, note, podLink, table, workloadLink } from "./widgets.js";

const STALE_CAUSES = {
  conflict: "its site's name is in conflict",
  stuck: "its site's changes do not arrive",
  "source-failing": "its site cannot read a source",
};
const LABELS_SHOWN = 3;

const since = (time) => time && [age(time), note(dateTime(time))];
const images = (pod) => (pod.images ?? []).filter(Boolean).map((image) => h("div", code(image)));

function nodeNotes(node) {
  const notes = [
    nodeCause(node),
    node.backlog > 0 && `${count(node.backlog, "change")} waiting${node.backlog_known ? "" : " when last heard"}`,
    skewText(node) && `clock ${skewText(node)}`,
  ];
  return notes.filter(Boolean).join(" · ");
}

function podCount(node) {
  if (node.stale) return node.pods > 0 ? `${number(node.pods)} stale` : null;
  return `${number(node.pods - node.not_ready - node.unknown_pods)}/${number(node.pods)}`;
}

function siteName(node) {
  const labels = Object.values(node.labels).slice(0, LABELS_SHOWN);
  return [nodeLink(node), labels.length > 0 && note(labels.join(" · "))];
}

export function nodeTable(nodes, { brief = false } = {}) {
  return table(nodes, (node) => node.node, {
    "Site.name": siteName,
    "State.state": nodeBadge,
    "For.tight": (node) => since(node.since),
    "Pods.figure": !brief && podCount,
    "Last seen.tight": !brief && ((node) => ago(node.last_seen)),
    "Agent.version": !brief && ((node) => node.agent_version),
    "Why.cause": nodeNotes,
  });
}

function podCause(pod) {
  if (!pod.stale) return pod.cause;
  if (["offline", "overdue"].includes(pod.node_health)) return ["its site was last heard ", ago(pod.last_seen)];
  return STALE_CAUSES[pod.node_health] ?? pod.cause;
}

export function podTable(pods, { brief = false, nodes = true } = {}) {
  const where = (pod) => (brief ? note("at ", nodeLink(pod)) : note(pod.namespace));
  return table(pods, (pod) => `${pod.node}/${pod.uid}`, {
    "Pod.name": (pod) => [podLink(pod), where(pod)],
    "Site.host": nodes && !brief && nodeLink,
    "Status.state": podBadge,
    "For.tight": (pod) => ["up", "down"].includes(pod.health) && pod.since && age(pod.since),
    "Ready.figure": !brief && ((pod) => !pod.stale && `${pod.ready_containers}/${pod.total_containers}`),
    "Restarts.figure": !brief && ((pod) => number(pod.restarts)),
    "Image.remark": !brief && images,
    "Why.cause": podCause,
  });
}

export function removedPodTable(pods) {
  return table(pods, (pod) => `${pod.node}/${pod.uid}`, {
    "Pod.name": (pod) => [podLink(pod), note(pod.namespace)],
    "Site.host": nodeLink,
    "Removed.tight": (pod) => timestamp(pod.removed_at),
    "Image.remark": images,
  });
}

/** How many sites have the workload in each health. */
function healthCounts({ health }) {
  const present = Object.entries(WORKLOAD_HEALTH).filter(([name]) => health[name] > 0);
  const key = ([name, { tone, label }]) =>
    h(`span.key.${tone}`, tone === "ok" ? claim(label, "Not known") : label, h("b", number(health[name])));
  return [meter(present.map(([name, { tone }]) => [tone, health[name]])), h("div.legend", present.map(key))];
}

export function workloadTable(workloads) {
  return table(workloads, (each) => each.workload, {
    "Workload.name": workloadLink,
    "Health, by site.bar": healthCounts,
    "Sites.figure": (each) => number(each.nodes + each.absent),
    "Pods.figure": (each) => number(each.pods),
  });
}

export function nodeWorkloadTable(workloads) {
  return table(workloads, (each) => `${each.namespace}/${each.workload}`, {
    "Workload.name": (each) => [workloadLink(each), note(each.namespace)],
    "Health.state": workloadBadge,
    "For.tight": (each) => since(each.since),
    "Up.figure": (each) => !["unknown", "done"].includes(each.health) && `${number(each.up_pods)}/${number(each.pods)}`,
    "Why.cause": (each) => each.health !== "unknown" && each.cause,
  });
}
