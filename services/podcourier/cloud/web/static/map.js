// The fleet's map: a square for each site, in one block or in one for each value of a label.
import { h } from "./dom.js";
import { count, number, sum } from "./format.js";
import { NODE_HEALTH } from "./health.js";
import { labelTerm, to, withParams } from "./routes.js";
import { narrowed, siteLabels } from "./site-filter.js";
import { card, claim, link, menu, note } from "./widgets.js";

const DENSE_ABOVE = 400;

function legend(nodes) {
  const entry = ([health, { label, tone }]) => {
    const words = tone === "ok" ? claim(label, "Not known") : label;
    const settings = { "data-key": health, href: to("nodes", { health }) };
    return nodes[health] > 0 && h(`a.key.${tone}`, settings, words, h("b", number(nodes[health])));
  };
  return h("div.legend", Object.entries(NODE_HEALTH).map(entry));
}

/** The squares are for the eye and the mouse. The legend and the list of sites say the same. */
function squares({ nodes, map }) {
  const cell = ([node, health]) => {
    const { label, tone } = NODE_HEALTH[health];
    return h(`a.${tone}`, { "data-key": node, href: to("node", { node }), title: `${node}: ${label}`, tabindex: -1 });
  };
  const leftOut = sum(Object.values(nodes)) - map.length;
  const rest = leftOut > 0 && note(`The worst ${number(map.length)}, and ${number(leftOut)} more`);
  return h("div.map", { "aria-hidden": true }, map.map(cell), rest);
}

export const inTrouble = (nodes) => sum(Object.values(nodes)) - nodes.healthy - nodes.unseen;

function group(key, { value, nodes, map }) {
  const term = value === null ? `!${key}` : labelTerm(key, value);
  const name = link(withParams({ node_selector: narrowed(key, term) }), value === null ? `No ${key}` : value || '""');
  const troubled = inTrouble(nodes) > 0 && ` · ${number(inTrouble(nodes))} in trouble`;
  const header = h("header", h("h3", name), note(count(sum(Object.values(nodes)), "site"), troubled));
  return h("section.group", { "data-key": term }, header, squares({ nodes, map }));
}

function groupMenu(key) {
  const keys = new Set([...siteLabels().map((label) => label.key), ...(key ? [key] : [])]);
  const choices = [["", "Nothing"], ...[...keys].map((each) => [each, each])];
  return keys.size > 0 && h("form", { "data-page": "" }, menu("Group by", { name: "group_by" }, choices, key));
}

export function siteMap(fleet, key) {
  const blocks = fleet.groups ?? [fleet];
  const isDense = sum(blocks.map(({ map }) => map.length)) > DENSE_ABOVE;
  const content = fleet.groups?.map((each) => group(key, each)) ?? squares(fleet);
  return card("Sites", groupMenu(key), h(isDense ? "div.maps.dense" : "div.maps", legend(fleet.nodes), content));
}
