// The bar that narrows every page to the sites with some labels. It has a menu for each label, and the selector itself.
import { getInBackground } from "../base/api.js";
import { h, update } from "../base/dom.js";
import { number } from "../base/format.js";
import { labelTerm, sites, withParams } from "../base/routes.js";
import { firstPages, link, menu } from "../parts/widgets.js";

const MENUS_SHOWN = 4;
// A comma ends a term, unless it stands in quotes or in brackets.
const TERM = /(?:"(?:[^"\\]|\\.)*"|\((?:"(?:[^"\\]|\\.)*"|[^)])*\)|[^,])+/g;

const bar = document.getElementById("sites");
const terms = () => (sites().node_selector?.match(TERM) ?? []).map((term) => term.trim());
const isAbout = (key, term) => term.match(/[^\s!=<>(]+/)?.[0] === key;
const withSelector = (selector) => withParams({ node_selector: selector, ...firstPages() });

export const isTypingSelector = () => document.activeElement.matches("#sites input");

/** The sites' labels, as [{key, values}]. It is empty until the cloud has answered. */
export const siteLabels = () => getInBackground("labels")?.items ?? [];

/** The current selector, with `term` in the place of what it says about `key`. */
export const narrowed = (key, term) => [...terms().filter((each) => !isAbout(key, each)), term].filter(Boolean).join(",");

function labelMenu({ key, values, total }) {
  const chosen = terms().filter((term) => isAbout(key, term)).join(",");
  const choices = values.map(({ value, nodes }) => [labelTerm(key, value), `${value || '""'} (${number(nodes)})`]);
  if (chosen && !choices.some(([term]) => term === chosen)) choices.unshift([chosen, chosen]);
  if (total > values.length) choices.push([null, `For ${number(total - values.length)} more, type a selector`]);
  return menu(key, { "data-label": key, class: chosen ? "chosen" : null }, [["", "All"], ...choices], chosen);
}

export function showSiteFilter() {
  const { node_selector: selector = "" } = sites();
  // A label with few values, such as a region, is the likelier filter.
  const menus = siteLabels().toSorted((a, b) => a.values.length - b.values.length).map(labelMenu);
  const field = { type: "search", name: "node_selector", value: selector, "aria-label": "Sites by label" };
  const isWanted = menus.length > 0 || selector || bar.contains(document.activeElement);
  const more = menus.slice(MENUS_SHOWN);
  update(
    bar,
    isWanted && [
      h("strong", "Sites"),
      menus.slice(0, MENUS_SHOWN),
      h("input", { ...field, placeholder: "Selector, like region!=north" }),
      selector && link(withSelector(null), "Clear"),
      more.length > 0 && h("details", h("summary", "More labels"), h("div", more)),
    ].filter(Boolean),
  );
}

bar.addEventListener("change", ({ target }) => {
  if (target.dataset.label) location.hash = withSelector(narrowed(target.dataset.label, target.value));
});
