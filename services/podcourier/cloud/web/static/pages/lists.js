// The pages that are lists with filters.
import { get, getInBackground, onStatus } from "../api.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { rolloutTable } from "../rollouts.js";
import { to } from "../routes.js";
import { nodeTable, podTable, workloadTable } from "../tables.js";
import { card, empty, filterChips, filters, heading, link, note, pager, tabs } from "../widgets.js";

const ROWS = 10;
const EMPTY_PAGE = { items: [], total: 0, offset: 0, limit: 0 };

function list(noun, page, table, isFiltered, title) {
  const none = page.error ?? (isFiltered ? `No ${noun} matches.` : `No ${noun} has been reported yet.`);
  const content = [page.items.length ? table(page.items) : empty(none), pager(page)];
  return title ? card(title, null, content) : h("section.card", content);
}

export async function nodes({ q, health, offset }) {
  const page = await get("nodes", { q, health, offset });
  const choices = { "": "All", trouble: "In trouble", stale: "Stale", healthy: "Healthy" };
  return [
    heading([], "Nodes", note(count(page.total, "node"))),
    filters({ q: "Filter by name" }, tabs("health", choices), !(health in choices) && filterChips("health")),
    list("node", page, nodeTable, q || health || offset),
  ];
}

export async function pods({ q, show, node, namespace, workload, image, selector, offset }) {
  const query = { q, show, node, namespace, workload, image, selector, offset };
  // A half-typed selector gets a 400. Show the error in the list, so that the form stays on the page.
  const page = await get("pods", query).catch(onStatus(400, ({ message }) => ({ ...EMPTY_PAGE, error: message })));
  return [
    heading([], "Pods", note(count(page.total, "pod"))),
    filters(
      { q: "Name, UID or IP", namespace: "Namespace", selector: "Labels, like app=pos" },
      tabs("show", { "": "All", "not-ready": "Not ready", stale: "Stale" }),
      filterChips("node", "workload", "image"),
    ),
    list("pod", page, podTable, Object.values(query).some(Boolean)),
  ];
}

export async function workloads({ q, offset, rollouts: skipped }) {
  const rollouts = getInBackground("rollouts", { limit: ROWS, offset: skipped });
  const page = await get("workloads", { q, offset });
  const hasRollouts = !q && page.total > 0;
  return [
    heading([], "Workloads", note(count(page.total, "workload"))),
    filters({ q: "Filter by name" }),
    hasRollouts && card("Roll-outs", null, rolloutTable(rollouts), rollouts && pager(rollouts, "rollouts")),
    list("workload", page, workloadTable, q || offset, hasRollouts && "All workloads"),
  ];
}

export async function search({ q = "" }) {
  const kinds = [["Nodes", nodeTable], ["Workloads", workloadTable], ["Pods", podTable]];
  const result = async ([title, table]) => {
    const page = await get(title.toLowerCase(), { q, limit: ROWS });
    const all = page.total > ROWS && link(to(title.toLowerCase(), { q }), `All ${number(page.total)}`);
    return page.total > 0 && card(title, all, table(page.items));
  };
  const found = (await Promise.all(kinds.map(result))).filter(Boolean);
  const none = h("div.card", empty("Nothing matches. Try a part of a name, or a whole UID or IP address."));
  return [heading([], "Search", note(q)), found.length ? found : none];
}
