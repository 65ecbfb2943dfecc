import { get, now } from "../base/api.js";
import { h } from "../base/dom.js";
import { ago, count, dateTime, duration, elapsed, number, timestamp } from "../base/format.js";
import { to, withParams } from "../base/routes.js";
import { changesCard, chosenChanges, outageLink } from "../parts/changes.js";
import { crashesCard } from "../parts/crashes.js";
import { NODE_HEALTH, backlogText, badge, nodeBadge, nodeCause, skewText } from "../parts/health.js";
import { incidentTable } from "../parts/incidents.js";
import { nodeWorkloadTable, podTable } from "../parts/tables.js";
import { card, claim, code, empty, facts, heading, link, note, notice, pager, siteLabelChips, table } from "../parts/widgets.js";
import { getTimeline, timelineCard } from "../timeline/chart.js";
import { LOOKS, stretchMark } from "../timeline/marks.js";

const ROWS = 15;
const CRASHES = 3;
const OUTAGES_SHOWN = 6;

export function nodeNotice(node) {
  if (node.health === "healthy") return null;
  const { label, tone } = NODE_HEALTH[node.health];
  const lead = `${label}${node.since ? ` for ${elapsed(node)}` : ""}:`;
  const warning = node.stale && node.pods > 0 && note("Below is what the site last reported. It may no longer be true.");
  return notice(tone, lead, nodeCause(node), warning);
}

function certificateText(until) {
  const left = Date.parse(until) - now();
  const day = dateTime(until, { year: "numeric", hour: undefined, minute: undefined });
  return left > 0 ? `Ends ${day}, in ${duration(left)}` : badge("bad", `Ended ${day}`);
}

function nodeFacts(node) {
  if (!node.last_seen) return null;
  const down = node.not_ready > 0 ? `, of which ${number(node.not_ready)} not ready` : "";
  const unknown = node.unknown_pods > 0 ? `, ${number(node.unknown_pods)} unknown` : "";
  return facts({
    "Last seen": ago(node.last_seen),
    Pods: node.stale ? `${number(node.pods)} stale` : `${number(node.pods)}${down}${unknown}`,
    Backlog: claim(backlogText(node), "Not known"),
    "History dropped": node.history_dropped > 0 && count(node.history_dropped, "change"),
    Booted: node.booted_at && ago(node.booted_at),
    Disk: node.disk_used_pct !== null && `${node.disk_used_pct}% used`,
    Certificate: node.certificate_until && certificateText(node.certificate_until),
    Clock: node.clock_skew_s !== null && (skewText(node) ?? "right"),
    Heartbeat: duration(node.heartbeat_s * 1000),
    Agent: node.agent_version,
  });
}

function outagesCard({ link: lane }, showsAll) {
  const outages = lane.stretches.map(stretchMark).filter(({ look }) => LOOKS[look].tone === "outage");
  if (outages.length === 0) return null;
  const earlier = outages.length - OUTAGES_SHOWN;
  const toggle = link(withParams({ outages: showsAll ? null : "all" }), showsAll ? "Show fewer" : `${number(earlier)} earlier`);
  return card(
    "Outages",
    note(`${count(lane.outage_count, "outage")}, ${duration(lane.down_s * 1000)} in all, in the timeline's span`),
    table(outages.toReversed().slice(0, showsAll ? undefined : OUTAGES_SHOWN), (mark) => mark.from, {
      "Kind.state": (mark) => badge("bad", mark.label),
      "From.tight": (mark) => timestamp(new Date(mark.from).toISOString()),
      "For.tight": (mark) => duration(mark.until - mark.from),
      "Why.prose": (mark) => mark.cause,
      "Changes.remark": (mark) => mark.outage && outageLink(mark),
    }),
    earlier > 0 && h("div.pager", toggle),
  );
}

function rejectsCard({ rejects }) {
  const cells = {
    "Received.tight": (reject) => timestamp(reject.received_at),
    "Why.prose": (reject) => reject.reason,
    "Excerpt.prose": (reject) => code(reject.excerpt),
  };
  const key = (reject) => `${reject.received_at} ${reject.excerpt}`;
  return rejects.length > 0 && card("Refused by the cloud", null, table(rejects, key, cells));
}

/** A bad or outdated parameter of one card leaves the rest of the page as it is. */
export function cardError(error) {
  if (![400, 404].includes(error.status)) throw error;
  return { error: error.message, items: [], total: 0 };
}

export async function node(parameters) {
  const { node: name, since, until } = parameters;
  const found = await get("node", { node: name });
  const [timeline, open, pods, crashes, history] = await Promise.all([
    getTimeline({ node: name }),
    get("incidents", { node: name, offset: parameters.incidents, limit: ROWS }),
    get("pods", { node: name, sort: "name", offset: parameters.offset, limit: ROWS }),
    get("crashes", { node: name, since: since ?? "24h", until, offset: parameters.crashes, limit: CRASHES }).catch(cardError),
    get("history", { node: name, ...chosenChanges(), limit: ROWS }).catch(cardError),
  ]);
  return [
    heading([link(to("nodes"), "Sites")], found.node, nodeBadge(found), h("span.chips", siteLabelChips(found.labels))),
    nodeNotice(found),
    open.total > 0 && card("Open incidents", null, incidentTable(open.items, { nodes: false }), pager(open, "incidents")),
    found.last_seen && timelineCard({ node: name }, timeline),
    !timeline.error && outagesCard(timeline, parameters.outages === "all"),
    crashesCard(crashes, note("in the timeline's span")),
    nodeFacts(found),
    found.workloads.length > 0 && card("Workloads", null, nodeWorkloadTable(found.workloads)),
    card(
      "Pods",
      pods.total > ROWS && link(to("pods", { node: name }), "Filter"),
      pods.items.length ? podTable(pods.items, { nodes: false }) : empty("It has reported no pods."),
      pager(pods),
    ),
    changesCard(history, { withPod: true, stale: found.stale }),
    rejectsCard(found),
  ];
}
