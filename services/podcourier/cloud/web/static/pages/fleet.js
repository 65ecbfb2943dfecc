// The front page: open incidents first, then the totals, the map, and what is in trouble.
import { get, getInBackground } from "../base/api.js";
import { h } from "../base/dom.js";
import { count, number, sum } from "../base/format.js";
import { sites, to } from "../base/routes.js";
import { INCIDENT_KINDS } from "../parts/health.js";
import { incidentList, noIncident } from "../parts/incidents.js";
import { siteMap } from "../parts/map.js";
import { rolloutTable } from "../parts/rollouts.js";
import { nodeTable, podTable } from "../parts/tables.js";
import { card, claim, columns, empty, heading, link, note } from "../parts/widgets.js";

const ROWS = 8;
const INCIDENTS = 6;

/** Where `value` is only a lower bound, a zero says nothing. */
function tile(title, value, tone, href, remark, isLowerBound = false) {
  const zero = isLowerBound ? "?" : claim("0", "?");
  const figure = value === 0 ? zero : `${number(value)}${isLowerBound ? "+" : ""}`;
  return h(`a.card.tile.${value > 0 ? tone : "quiet"}`, { href }, h("span", title), h("strong", figure), note(remark));
}

/** What waits at a site that is cut off is not known, so the sum is only a lower bound. */
function backlogTile({ backlog, backlog_unknown: unknown }) {
  const [health, remark] = unknown ? ["stale", `not known at ${count(unknown, "site")}`] : ["backlog", "in sites' backlogs"];
  return tile("Changes waiting", backlog, "version-0", to("nodes", { health }), remark, unknown > 0);
}

function tiles(totals) {
  const { nodes, pods } = totals;
  const [allNodes, allPods] = [nodes, pods].map((counts) => sum(Object.values(counts)));
  const silent = nodes.offline + nodes.overdue;
  const ofSites = [`of ${count(allNodes, "site")}`, silent > 0 && `; ${number(silent)} silent`];
  const noneIsKnown = allPods > 0 && pods.stale === allPods;
  return h(
    "div.tiles",
    tile("Sites in trouble", totals.in_trouble, "bad", to("nodes", { health: "trouble" }), ofSites),
    tile("Pods not ready", pods.not_ready, "bad", to("pods", { show: "not-ready" }), `of ${count(allPods, "pod")}`, noneIsKnown),
    tile("Stale pods", pods.stale, "stale", to("pods", { show: "stale" }), "true state not known"),
    backlogTile(totals),
  );
}

function welcome() {
  return h(
    "section.card.welcome",
    h("h1", "No site has reported yet"),
    h("p", "Start an edge that uses this cloud's broker. It appears here within seconds."),
    h("pre", "podcourier edge --node shop-1 \\\n  --broker mqtt://BROKER:1883"),
    h("p", "If one is running already, ", h("code", "podcourier doctor"), " at the site finds what is in the way."),
  );
}

const seeAll = (page, href) => page?.total > page?.items.length && link(href, `See all ${number(page.total)}`);

/** Muted incidents come last, so that many of them cannot hide one that needs a person. */
function incidentsCard(unmuted, muted, kinds) {
  const items = [...unmuted.items, ...muted.items].slice(0, INCIDENTS);
  const total = unmuted.total + muted.total;
  const counts = total > 0 && note(`${number(total)} open`, muted.total > 0 && `, of which ${number(muted.total)} muted`);
  const chip = ([kind, label]) => kinds[kind] > 0 && h("a.chip", { href: to("incidents", { kind }) }, label, " ", h("b", number(kinds[kind])));
  return card(
    "Open incidents",
    h("div.aside", counts, link(to("incidents", { state: "ended" }), "Past incidents")),
    total > items.length && h("div.chips.kinds", { "data-key": "kinds" }, Object.entries(INCIDENT_KINDS).map(chip)),
    total > 0 ? incidentList(items) : empty(noIncident()),
    total > items.length && h("div.pager", seeAll({ items, total }, to("incidents"))),
  );
}

function troubleCards(totals, nodes, pods, rollouts) {
  const notKnown = "Not known while nothing is current.";
  const { stale } = totals.pods;
  const noneDown = stale > 0 ? `None is known to be down, but ${count(stale, "stale pod")} may be.` : "No pod is down.";
  return columns(
    card(
      "Sites in trouble",
      seeAll(nodes, to("nodes", { health: "trouble" })),
      nodes.total ? nodeTable(nodes.items, { brief: true }) : empty(claim("No site is in trouble.", notKnown)),
    ),
    h(
      "div.stack",
      card(
        "Pods not ready",
        seeAll(pods, to("pods", { show: "not-ready" })),
        pods.total ? podTable(pods.items, { brief: true }) : empty(claim(noneDown, notKnown)),
      ),
      card("Roll-outs", seeAll(rollouts, to("workloads")), rolloutTable(rollouts)),
    ),
  );
}

export async function fleet({ group_by: key }) {
  const rollouts = getInBackground("rollouts", { limit: ROWS, ...sites() });
  const [totals, unmuted, muted, nodes, pods] = await Promise.all([
    get("fleet", { group_by: key, ...sites() }),
    get("incidents", { muted: "false", limit: INCIDENTS, ...sites() }),
    get("incidents", { muted: "true", limit: INCIDENTS, ...sites() }),
    get("nodes", { health: "trouble", limit: ROWS, ...sites() }),
    get("pods", { show: "not-ready", sort: "name", limit: ROWS, ...sites() }),
  ]);
  const incidents = incidentsCard(unmuted, muted, totals.incidents.kinds);
  if (totals.map.length === 0) {
    const none = sites().node_selector ? [heading([], "Fleet"), h("div.card", empty("No site has these labels."))] : welcome();
    return [none, unmuted.total + muted.total > 0 && incidents];
  }
  return [
    heading([], "Fleet"),
    h("div.overview", { "data-key": "overview" }, incidents, h("div.stack", tiles(totals), siteMap(totals, key))),
    troubleCards(totals, nodes, pods, rollouts),
  ];
}
