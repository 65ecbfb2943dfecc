// The pages that are lists with filters.
import { get, getLate, onStatus } from "../api.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { rolloutTable } from "../rollouts.js";
import { to } from "../routes.js";
import { nodeTable, podTable, workloadTable } from "../tables.js";
import { card, empty, filters, heading, link, narrowedBy, note, pager, tabs } from "../widgets.js";

const FOUND = 10;
const NOTHING = { items: [], total: 0, offset: 0, limit: 0 };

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
    filters({ q: "Filter by name" }, tabs("health", choices), !(health in choices) && narrowedBy("health")),
    list("node", page, nodeTable, q || health || offset),
  ];
}

export async function pods({ q, show, node, namespace, workload, image, selector, offset }) {
  const question = { q, show, node, namespace, workload, image, selector, offset };
  // A selector is unreadable until it has been typed in full, and the form must stay meanwhile.
  const page = await get("pods", question).catch(onStatus(400, ({ message }) => ({ ...NOTHING, error: message })));
  return [
    heading([], "Pods", note(count(page.total, "pod"))),
    filters(
      { q: "Name, UID or IP", namespace: "Namespace", selector: "Labels, like app=pos" },
      tabs("show", { "": "All", "not-ready": "Not ready", stale: "Stale" }),
      narrowedBy("node", "workload", "image"),
    ),
    list("pod", page, podTable, Object.values(question).some(Boolean)),
  ];
}

export async function workloads({ q, offset, rollouts: skipped }) {
  const rollouts = getLate("rollouts", { limit: FOUND, offset: skipped });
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
    const page = await get(title.toLowerCase(), { q, limit: FOUND });
    const all = page.total > FOUND && link(to(title.toLowerCase(), { q }), `All ${number(page.total)}`);
    return page.total > 0 && card(title, all, table(page.items));
  };
  const found = (await Promise.all(kinds.map(result))).filter(Boolean);
  const none = h("div.card", empty("Nothing matches. Try a part of a name, or a whole UID or IP address."));
  return [heading([], "Search", note(q)), found.length ? found : none];
}
