// The lists of sites, pods and workloads, and the search. They are sorted by name, which no change of state moves.
import { get, getInBackground, onStatus } from "../base/api.js";
import { h } from "../base/dom.js";
import { count, number } from "../base/format.js";
import { sites, to } from "../base/routes.js";
import { incidentTable } from "../parts/incidents.js";
import { rolloutTable } from "../parts/rollouts.js";
import { nodeTable, podTable, removedPodTable, workloadTable } from "../parts/tables.js";
import { card, empty, errorText, filterChips, filters, heading, link, note, pager, tabs } from "../parts/widgets.js";

const ROWS = 10;

/** A half-typed selector or a wrong `health=` gets a 400. Its message goes in the list, so that the form stays. */
function getList(name, query) {
  const refused = ({ message }) => ({ items: [], total: 0, error: errorText(message) });
  return get(name, { ...query, ...sites() }).catch(onStatus(400, refused));
}

const listHeading = (title, noun, page) => heading([], title, !page.error && note(count(page.total, noun)));

function list(noun, page, table, query, title) {
  const isFiltered = Object.values({ ...query, ...sites() }).some(Boolean);
  const none = page.error ?? (isFiltered ? `No ${noun} matches.` : `No ${noun} has been reported yet.`);
  const content = [page.items.length ? table(page.items) : empty(none), !page.error && pager(page)];
  return title ? card(title, null, content) : h("section.card", content);
}

export async function nodes({ q, health, offset }) {
  const query = { q, health, offset };
  const page = await getList("nodes", { ...query, sort: "name" });
  const choices = { "": "All", trouble: "In trouble", stale: "Stale", healthy: "Healthy" };
  return [
    listHeading("Sites", "site", page),
    filters({ q: "Filter by name" }, tabs("health", choices), !Object.hasOwn(choices, health) && filterChips("health")),
    list("site", page, nodeTable, query),
  ];
}

export async function pods({ q, show, node, namespace, workload, image, selector, offset }) {
  const query = { q, node, namespace, workload, offset };
  const isRemoved = show === "removed";
  const page = await (isRemoved
    ? getList("removed_pods", query)
    : getList("pods", { ...query, show, image, selector, sort: "name" }));
  return [
    listHeading("Pods", "pod", page),
    filters(
      { q: "Name, UID or IP", namespace: "Namespace", ...(!isRemoved && { selector: "Labels, like app=pos" }) },
      tabs("show", { "": "All", "not-ready": "Not ready", stale: "Stale", removed: "Removed" }),
      filterChips("node", "workload", !isRemoved && "image"),
    ),
    list("pod", page, isRemoved ? removedPodTable : podTable, { ...query, show, image, selector }),
  ];
}

export async function workloads({ q, offset, rollouts: skipped }) {
  const rollouts = getInBackground("rollouts", { limit: ROWS, offset: skipped, ...sites() });
  const page = await getList("workloads", { q, offset });
  const hasRollouts = !q && page.total > 0;
  return [
    listHeading("Workloads", "workload", page),
    filters({ q: "Filter by name" }),
    list("workload", page, workloadTable, { q, offset }, hasRollouts && "All workloads"),
    hasRollouts && card("Roll-outs", null, rolloutTable(rollouts), rollouts?.limit && pager(rollouts, "rollouts")),
  ];
}

const SEARCHED = [
  { title: "Sites", endpoint: "nodes", table: nodeTable, query: { sort: "name" } },
  { title: "Workloads", endpoint: "workloads", table: workloadTable },
  { title: "Open incidents", endpoint: "incidents", table: incidentTable },
  { title: "Pods", endpoint: "pods", table: podTable, query: { sort: "name" } },
  { title: "Removed pods", endpoint: "removed_pods", table: removedPodTable, all: ["pods", { show: "removed" }] },
];

export async function search({ q = "" }) {
  const result = async ({ title, endpoint, table, query, all: [list, parameters] = [endpoint] }) => {
    const page = await get(endpoint, { q, limit: ROWS, ...query, ...sites() });
    const all = page.total > ROWS && link(to(list, { q, ...parameters }), `See all ${number(page.total)}`);
    return page.total > 0 && card(title, all, table(page.items));
  };
  const found = (await Promise.all(SEARCHED.map(result))).filter(Boolean);
  const everywhere = sites().node_selector && [" ", link(to("search", { q, node_selector: null }), "Search all sites")];
  const none = empty("Nothing matches. Try a part of a name, a UID, a container's id or an IP address.", everywhere);
  return [heading([], "Search", q && note(`for “${q}”`)), found.length ? found : h("div.card", none)];
}
