import { get, now } from "../api.js";
import { h } from "../dom.js";
import { ago, count, duration, elapsed, number, sum, timestamp } from "../format.js";
import { LINK_TONES, NODE_HEALTH, badge, nodeBadge, nodeCause, skewText } from "../health.js";
import { to, withParams } from "../routes.js";
import { incidentTable, nodeWorkloadTable, podTable } from "../tables.js";
import { changeList, lanes, linkLane } from "../timeline.js";
import { card, code, columns, empty, facts, heading, link, note, notice, pager, table } from "../widgets.js";

const ROWS = 15;
const INTERVALS_SHOWN = 6;
const NODE_STATES = { online: "Online", offline: "Offline", conflict: "Conflict", unseen: "Unseen" };
const OUTAGE_KINDS = {
  link: "the link was down",
  power: "the machine lost power or crashed",
  shutdown: "the machine was shut down",
  agent: "the agent was not running",
};
const WEEK_MS = 7 * 86_400_000;

export function nodeNotice(node) {
  if (!node.stale && !["disk-failing", "unknown"].includes(node.health)) return null;
  const { label, tone } = NODE_HEALTH[node.health];
  const lead = `${label}${node.since ? ` for ${elapsed(node)}` : ""}:`;
  const warning = node.stale && node.pods > 0 && note("This is what the node last reported. It may no longer be true.");
  return notice(tone, lead, nodeCause(node), warning);
}

function nodeFacts(node) {
  if (!node.last_seen) return null;
  const down = node.not_ready > 0 ? `, of which ${number(node.not_ready)} not ready` : "";
  const unknown = node.unknown_pods > 0 ? `, ${number(node.unknown_pods)} unknown` : "";
  return facts({
    "Last seen": ago(node.last_seen),
    Pods: node.stale ? `${number(node.pods)} stale` : `${number(node.pods)}${down}${unknown}`,
    Backlog: `${count(node.backlog, "change")}${node.stale ? " when last heard" : ""}`,
    "History dropped": count(node.history_dropped, "change"),
    Clock: node.clock_skew_s !== null && (skewText(node) ?? "right"),
    Heartbeat: duration(node.heartbeat_s * 1000),
    Agent: node.agent_version,
    Booted: node.booted_at && ago(node.booted_at),
    Disk: node.disk_used_pct !== null && `${node.disk_used_pct}% used`,
    Labels: Object.entries(node.labels).map(([key, value]) => `${key}=${value}`).join(", ") || null,
  });
}

function linkCard(node, showsAll) {
  if (!node.last_seen || node.spells.length === 0) return null;
  const lane = linkLane(node);
  const start = Math.max(lane[0].from, now() - WEEK_MS);
  const outages = lane.filter(({ tone }) => tone === "outage");
  const down = duration(sum(outages.map(({ from, until }) => until - Math.max(from, start))));
  const summary = outages.length ? `${count(outages.length, "outage")}, ${down} in all,` : "No outage";
  const recorded = ({ id, state, until }) =>
    state === "offline" && until && link(withParams({ outage: id, changes: null }), "What happened");
  const intervalBadge = ({ state, until }) =>
    badge(!until && node.stale && state === "online" ? "stale" : LINK_TONES[state], NODE_STATES[state]);
  const why = (interval) => OUTAGE_KINDS[interval.outage_kind] ?? interval.reason;
  const hidden = showsAll ? 0 : node.spells.length - INTERVALS_SHOWN;
  return card(
    "Ups and downs",
    note(`${summary} in the last ${duration(now() - start)}`),
    lanes(start, { Link: lane }),
    table(node.spells.slice(0, showsAll ? undefined : INTERVALS_SHOWN), (interval) => interval.id, {
      "State.state": intervalBadge,
      "From.tight": (interval) => timestamp(interval.since),
      "For.tight": elapsed,
      "Why.prose": (interval) => [why(interval) && h("div", why(interval)), recorded(interval)],
    }),
    hidden > 0 && h("div.pager", link(withParams({ spells: "all" }), `${number(hidden)} earlier`)),
  );
}

function rejectsCard({ rejects }) {
  const cells = {
    "Received.tight": (reject) => timestamp(reject.received_at),
    "Why.prose": (reject) => reject.reason,
    "Excerpt.prose": (reject) => code(reject.excerpt),
  };
  return rejects.length > 0 && card("Refused by the cloud", null, table(rejects, () => null, cells));
}

export async function node({ node: name, offset, changes, outage, spells, incidents }) {
  const [found, open, pods, history] = await Promise.all([
    get("node", { node: name }),
    get("incidents", { node: name, offset: incidents, limit: ROWS }),
    get("pods", { node: name, offset, limit: ROWS }),
    get("history", { node: name, outage, offset: changes, limit: ROWS }),
  ]);
  return [
    heading([link(to("nodes"), "Nodes")], found.node, nodeBadge(found)),
    nodeNotice(found),
    open.total > 0 && card("Open incidents", null, incidentTable(open.items), pager(open, "incidents")),
    nodeFacts(found),
    found.workloads.length > 0 && card("Workloads", null, nodeWorkloadTable(found.workloads)),
    card(
      "Pods",
      pods.total > ROWS && link(to("pods", { node: name }), "Filter"),
      pods.items.length ? podTable(pods.items, { nodes: false }) : empty("It has reported no pods."),
      pager(pods),
    ),
    columns(
      linkCard(found, spells === "all"),
      card(
        outage ? "Changes during that outage" : "Changes",
        outage && link(withParams({ outage: null, changes: null }), "All changes"),
        changeList(history, { withPod: true, stale: found.stale, parameter: "changes" }),
      ),
    ),
    rejectsCard(found),
  ];
}
