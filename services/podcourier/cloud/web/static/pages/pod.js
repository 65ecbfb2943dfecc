import { ApiError, get, onStatus } from "../base/api.js";
import { h } from "../base/dom.js";
import { age, ago, number, timestamp } from "../base/format.js";
import { to } from "../base/routes.js";
import { changesCard, chosenChanges } from "../parts/changes.js";
import { crashesCard } from "../parts/crashes.js";
import { podBadge, podTone } from "../parts/health.js";
import { card, claim, code, columns, facts, heading, link, nodeLink, note, notice, podLabelChips, table, workloadLink } from "../parts/widgets.js";
import { getTimeline, timelineCard } from "../timeline/chart.js";
import { cardError, nodeNotice } from "./node.js";

const CRASHES = 3;
const CHANGES = 25;

function containerBadge({ state, reason, exit_code: exitCode, ready, stale, health }) {
  const exit = state === "terminated" ? `, code ${exitCode ?? 0}` : "";
  const status = state === "running" ? "Running" : `${reason ?? state ?? "Pending"}${exit}`;
  return podBadge({ status, ready, stale, health });
}

function containersCard({ containers }) {
  const cells = {
    "Container.name": (each) => [each.name, each.kind !== "app" && note(each.kind)],
    "State.state": containerBadge,
    "Restarts.figure": (each) => number(each.restarts ?? 0),
    "Started, by the site's clock.tight": (each) => each.started_at && timestamp(each.started_at),
    "Image.prose": (each) => [code(each.image), each.image_id && note(each.image_id)],
  };
  return containers.length > 0 && card("Containers", null, table(containers, (each) => each.name, cells));
}

/** A pod that has ended is dated by its last change. Its Ready condition may be years older. */
function timeFact(pod, last) {
  if (pod.removed) return { Removed: ago(last.at) };
  if (["Succeeded", "Failed"].includes(pod.phase)) return { "Last change": last && ago(last.at) };
  const name = { up: "Up for", down: "Down for" }[pod.health];
  return name && pod.since && { [name]: claim(age(pod.since), "Not known") };
}

function podFacts(pod, last) {
  const images = pod.removed && pod.images;
  return facts({
    Site: nodeLink(pod),
    Namespace: link(to("pods", { namespace: pod.namespace }), pod.namespace),
    Workload: workloadLink(pod),
    ...timeFact(pod, last),
    Image: images?.length > 0 && images.map((image) => h("div", code(image))),
    "Pod IP": pod.pod_ip,
    "Host IP": pod.host_ip,
    "Kubernetes node": pod.kube_node,
    Forwarding: pod.forward_state !== "off" && pod.forward_state,
    UID: code(pod.uid),
    Labels: podLabelChips(pod.labels),
  });
}

export async function pod(parameters) {
  const { since, until } = parameters;
  const subject = { node: parameters.node, uid: parameters.uid };
  const nullIfMissing = onStatus(404, () => null);
  const [live, node, newest, timeline, crashes, history] = await Promise.all([
    get("pod", subject).catch(nullIfMissing),
    get("node", { node: subject.node }).catch(nullIfMissing),
    get("history", { ...subject, limit: 1 }),
    getTimeline(subject),
    get("crashes", { ...subject, since, until, offset: parameters.crashes, limit: CRASHES }).catch(cardError),
    get("history", { ...subject, ...chosenChanges(), limit: CHANGES }).catch(cardError),
  ]);
  const [last] = newest.items;
  if (!live && !last) throw new ApiError(404, `${subject.node} has no pod with the UID ${subject.uid}.`);
  const known = live ?? { ...last, status: "Removed", removed: true, ready: false, health: "done" };
  const rawStatus = () => h("pre", JSON.stringify(live.status_json, null, 2));
  return [
    heading([link(to("nodes"), "Sites"), nodeLink(known)], known.name, podBadge(known)),
    live && node && node.health !== "degraded" && nodeNotice(node),
    live?.health === "down" && live.cause && notice(podTone(live), "Down:", live.cause),
    live?.forward_error && notice("warn", "Not forwarded:", live.forward_error),
    podFacts(known, last),
    live && containersCard(live),
    timelineCard(subject, timeline),
    columns(crashesCard(crashes), changesCard(history, { stale: live?.stale })),
    live && h("details.card", { "data-key": "raw" }, h("summary", "Status as reported"), rawStatus()),
  ];
}
