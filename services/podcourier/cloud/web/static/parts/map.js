// The fleet's map: a square for each site, in one block or in one for each value of a label.
import { h } from "../base/dom.js";
import { count, number, sum } from "../base/format.js";
import { labelTerm, to, withParams } from "../base/routes.js";
import { narrowed, siteLabels } from "../frame/site-filter.js";
import { NODE_HEALTH } from "./health.js";
import { card, claim, link, menu, meter, note } from "./widgets.js";

const DENSE_ABOVE = 400;
const MOST_GROUPS = 16;

const total = (nodes) => sum(Object.values(nodes));
const isWhole = ({ nodes, map }) => map.length === total(nodes);

/** The squares of the worst sites alone would make a large fleet look worse than it is. This has the true shares. */
function shares(nodes) {
  return meter(Object.entries(NODE_HEALTH).map(([health, { label, tone }]) => [tone, nodes[health], label]));
}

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
  const caption = !isWhole({ nodes, map }) && note(`Only the worst ${number(map.length)} of ${count(total(nodes), "site")}:`);
  return h("div.map", { "aria-hidden": true }, caption, map.map(cell));
}

function group(key, { value, nodes, map, in_trouble: inTrouble }, hasSquares) {
  const term = value === null ? `!${key}` : labelTerm(key, value);
  const name = link(withParams({ node_selector: narrowed(key, term) }), value === null ? `No ${key}` : value || '""');
  const troubled = inTrouble > 0 && ` · ${number(inTrouble)} in trouble`;
  const header = h("header", h("h3", name), note(count(total(nodes), "site"), troubled));
  return h("section.group", { "data-key": term }, header, hasSquares ? squares({ nodes, map }) : shares(nodes));
}

/** Of too many groups, those with the most sites in trouble are shown, in their own order. */
function groupBlocks(key, groups) {
  const worst = new Set(groups.toSorted((a, b) => b.in_trouble - a.in_trouble).slice(0, MOST_GROUPS));
  const shown = groups.filter((each) => worst.has(each));
  const hasSquares = shown.every(isWhole);
  const rest = groups.length - shown.length;
  return [
    shown.map((each) => group(key, each, hasSquares)),
    rest > 0 && note(`And ${number(rest)} more, none with more sites in trouble.`),
  ];
}

function groupMenu(key) {
  const keys = new Set([...siteLabels().map((label) => label.key), ...(key ? [key] : [])]);
  const choices = [["", "Nothing"], ...[...keys].map((each) => [each, each])];
  return keys.size > 0 && h("form", { "data-page": "" }, menu("Group by", { name: "group_by" }, choices, key));
}

export function siteMap(fleet, key) {
  const isDense = fleet.map.length > DENSE_ABOVE;
  const content = fleet.groups ? groupBlocks(key, fleet.groups) : [!isWhole(fleet) && shares(fleet.nodes), squares(fleet)];
  return card("Sites", groupMenu(key), h(isDense ? "div.maps.dense" : "div.maps", legend(fleet.nodes), content));
}
