import { ApiError, get, onStatus } from "../api.js";
import { h } from "../dom.js";
import { age, number, timestamp } from "../format.js";
import { badge, podBadge, podStatusText, podTone } from "../health.js";
import { to } from "../routes.js";
import { changeList, lanes, linkLane, podLane } from "../timeline.js";
import { card, code, facts, heading, link, nodeLink, note, notice, table, workloadLink } from "../widgets.js";
import { nodeNotice } from "./node.js";

function containerBadge({ state, reason, exit_code: exitCode, kind, ready, stale }, pod) {
  const exit = state === "terminated" ? `, code ${exitCode ?? 0}` : "";
  const status = state === "running" ? "Running" : `${reason ?? state ?? "Pending"}${exit}`;
  const finished = state === "terminated" && (pod.health === "done" || (!exitCode && (kind !== "app" || pod.ready)));
  const asPod = { status, ready, stale, health: finished ? "done" : ready ? "up" : "down" };
  return badge(podTone(asPod), podStatusText(asPod));
}

function containersCard(pod) {
  const { containers } = pod;
  const cells = {
    "Container.name": (each) => [each.name, each.kind !== "app" && note(each.kind)],
    "State.state": (each) => containerBadge(each, pod),
    "Restarts.figure": (each) => number(each.restarts ?? 0),
    "Started, by the site's clock.tight": (each) => each.started_at && timestamp(each.started_at),
    "Image.prose": (each) => [code(each.image), each.image_id && note(each.image_id)],
  };
  return containers.length > 0 && card("Containers", null, table(containers, (each) => each.name, cells));
}

function podFacts(pod) {
  const label = ([key, value]) => h("a.chip", { href: to("pods", { selector: `${key}=${value}` }) }, `${key}=${value}`);
  const labels = Object.entries(pod.labels ?? {});
  return facts({
    Node: nodeLink(pod),
    Namespace: link(to("pods", { namespace: pod.namespace }), pod.namespace),
    Workload: workloadLink(pod),
    [pod.health === "up" ? "Up for" : "Down for"]: ["up", "down"].includes(pod.health) && pod.since && age(pod.since),
    "Pod IP": pod.pod_ip,
    "Host IP": pod.host_ip,
    "Kubernetes node": pod.kube_node,
    Forwarding: pod.forward_state !== "off" && pod.forward_state,
    UID: code(pod.uid),
    Labels: labels.length > 0 && labels.map(label),
  });
}

function timelineCard(history, node, isLive) {
  const changes = history.items;
  const staleSince = isLive && node?.stale && (node.since ?? changes[0]?.at);
  const rows = { Pod: podLane(changes, staleSince), ...(node && { Link: linkLane(node) }) };
  const start = Math.min(...changes.map((change) => Date.parse(change.at)));
  const drawn = history.offset === 0 && changes.length > 0 && lanes(start, rows);
  return card("Timeline", null, drawn, changeList(history, { stale: Boolean(staleSince) }));
}

export async function pod({ node: nodeName, uid, offset }) {
  const nullIfMissing = onStatus(404, () => null);
  const [live, node, history] = await Promise.all([
    get("pod", { node: nodeName, uid }).catch(nullIfMissing),
    get("node", { node: nodeName }).catch(nullIfMissing),
    get("history", { node: nodeName, uid, offset }),
  ]);
  if (!live && history.items.length === 0) throw new ApiError(404, `${nodeName} has no pod with the UID ${uid}.`);
  const known = live ?? { ...history.items[0], status: "Removed", removed: true, ready: false, health: null };
  const rawStatus = () => h("pre", JSON.stringify(live.status_json, null, 2));
  return [
    heading([link(to("nodes"), "Nodes"), nodeLink(known)], known.name, podBadge(known)),
    live && node && nodeNotice(node),
    live?.health === "down" && live.cause && notice(podTone(live), "Down:", live.cause),
    live?.forward_error && notice("warn", "Not forwarded:", live.forward_error),
    podFacts(known),
    live && containersCard(live),
    timelineCard(history, node, Boolean(live)),
    live && h("details.card", { "data-key": "raw" }, h("summary", "Status as reported"), rawStatus()),
  ];
}
