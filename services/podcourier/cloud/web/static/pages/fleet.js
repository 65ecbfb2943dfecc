import { get, getInBackground } from "../api.js";
import { h } from "../dom.js";
import { count, number, sum } from "../format.js";
import { NODE_HEALTH } from "../health.js";
import { rolloutTable } from "../rollouts.js";
import { to } from "../routes.js";
import { nodeTable, podTable } from "../tables.js";
import { card, columns, empty, heading, link, note } from "../widgets.js";

const ROWS = 8;
const DENSE_MAP_ABOVE = 500;

function tile(title, value, tone, href, remark) {
  const parts = [h("span", title), h("strong", number(value)), note(remark)];
  return h(`a.card.tile.${value > 0 ? tone : "quiet"}`, { href }, parts);
}

function tiles({ nodes, pods, backlog }) {
  const [allNodes, allPods] = [nodes, pods].map((counts) => sum(Object.values(counts)));
  const troubled = allNodes - nodes.healthy - nodes.unseen;
  const silent = nodes.offline + nodes.overdue;
  const trouble = to("nodes", { health: "trouble" });
  return h(
    "div.tiles",
    tile("Nodes in trouble", troubled, "bad", trouble, `of ${number(allNodes)}; ${number(silent)} out of touch`),
    tile("Pods not ready", pods.not_ready, "warn", to("pods", { show: "not-ready" }), `of ${count(allPods, "pod")}`),
    tile("Stale pods", pods.stale, "stale", to("pods", { show: "stale" }), "true state not known"),
    tile("Changes waiting", backlog, "version-0", to("nodes", { health: "backlog" }), "in sites' backlogs"),
  );
}

function nodeMap({ nodes, map }) {
  const entry = ([health, { label, tone }]) =>
    nodes[health] > 0 && h(`a.key.${tone}`, { href: to("nodes", { health }) }, label, h("b", number(nodes[health])));
  const cell = ([node, health]) => {
    const { label, tone } = NODE_HEALTH[health];
    return h(`a.${tone}`, { href: to("node", { node }), title: `${node}: ${label}`, tabindex: -1 });
  };
  const leftOut = sum(Object.values(nodes)) - map.length;
  return card(
    "Nodes",
    h("div.legend", Object.entries(NODE_HEALTH).map(entry)),
    h(
      map.length > DENSE_MAP_ABOVE ? "div.map.dense" : "div.map",
      { "aria-hidden": true },
      map.map(cell),
      leftOut > 0 && note(`The worst ${number(map.length)}, and ${number(leftOut)} more not shown`),
    ),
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

const seeAll = (page, href) => page?.total > page?.items.length && link(href, "See all");

export async function fleet() {
  const rollouts = getInBackground("rollouts", { limit: ROWS });
  const [totals, nodes, pods] = await Promise.all([
    get("fleet"),
    get("nodes", { health: "trouble", limit: ROWS }),
    get("pods", { show: "not-ready", limit: ROWS }),
  ]);
  if (totals.map.length === 0) return welcome();
  const noneDown = totals.pods.stale > 0 ? "None, among the nodes that report." : "No pod is down.";
  return [
    heading([], "Fleet"),
    tiles(totals),
    nodeMap(totals),
    columns(
      card(
        "Nodes in trouble",
        seeAll(nodes, to("nodes", { health: "trouble" })),
        nodes.total ? nodeTable(nodes.items, { brief: true }) : empty("No node is in trouble."),
      ),
      h(
        "div.stack",
        card(
          "Pods not ready",
          seeAll(pods, to("pods", { show: "not-ready" })),
          pods.total ? podTable(pods.items, { brief: true }) : empty(noneDown),
        ),
        card("Roll-outs", seeAll(rollouts, to("workloads")), rolloutTable(rollouts)),
      ),
    ),
  ];
}
