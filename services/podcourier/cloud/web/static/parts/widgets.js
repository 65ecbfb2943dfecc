// The parts that pages are made of.
import { h } from "../base/dom.js";
import { number } from "../base/format.js";
import { currentRoute, labelTerm, to, withParams } from "../base/routes.js";

export const link = (href, ...text) => h("a", { href }, text);
export const nodeLink = ({ node }) => link(to("node", { node }), node);
export const podLink = ({ node, uid, name }) => link(to("pod", { node, uid }), name);
export const workloadLink = ({ workload }) => link(to("workload", { workload }), workload);
export const incidentLink = ({ id }, ...text) => link(to("incident", { id }), text);
export const note = (...text) => h("span.note", text);
export const empty = (...text) => h("p.empty", text);
/** Words that hold only while the page is current. freshness.js puts `otherwise` in their place. */
export const claim = (text, otherwise) => h("span", { "data-otherwise": otherwise }, text);
export const columns = (...cards) => h("div.columns", cards);

/** A long image name wraps after its last slash, not inside a word. */
export function code(value) {
  const text = String(value ?? "");
  const cut = text.lastIndexOf("/") + 1;
  return h("code", cut > 0 && [text.slice(0, cut), h("wbr")], text.slice(cut));
}

/** The API's messages put the names of parameters in backticks. */
export const errorText = (message) => message.split(/`([^`]+)`/).map((part, index) => (index % 2 ? code(part) : part));

export function heading(breadcrumbs, title, ...beside) {
  const steps = breadcrumbs.length > 0 && h("nav.breadcrumbs", { "aria-label": "Breadcrumbs" }, breadcrumbs);
  return h("header.heading", { "data-key": "heading" }, steps, h("div", h("h1", title), beside));
}

export function card(title, aside, ...content) {
  return h("section.card", { "data-key": title }, h("header", h("h2", title), aside), content);
}

export const notice = (tone, lead, ...text) => h(`p.notice.${tone}`, h("strong", lead), " ", text);

/** A definition list of the `pairs` that have a value. */
export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => (value ?? false) !== false);
  const items = known.map(([name, value]) => h("div", { "data-key": name }, h("dt", name), h("dd", value)));
  return h("dl.card.facts", { "data-key": "facts" }, items);
}

/** A list of keyed rows, which keep their order for as long as the address stays. */
export const steady = (selector, rows) => h(selector, { "data-key": location.hash, "data-steady": "" }, rows);

function labelChips(labels, address) {
  const chip = ([key, value]) => h("a.chip", { href: address(labelTerm(key, value)) }, `${key}=${value}`);
  const entries = Object.entries(labels ?? {});
  return entries.length > 0 && entries.map(chip);
}

export const podLabelChips = (labels) => labelChips(labels, (selector) => to("pods", { selector }));
export const siteLabelChips = (labels) => labelChips(labels, (term) => to("nodes", { node_selector: term }));

/** A container's last lines. A long log scrolls, and starts at its end. */
export const logLines = (text) => h("div.log", { tabindex: 0, role: "group", "aria-label": "Last lines" }, h("pre", text));

/**
 * `cells` maps "Title.class" to a function of the row. Empty columns are left out; on a phone, rows become cards.
 * A last column of the class `cause` has a line of its own under its row, so that it is never cut.
 */
export function table(rows, key, cells) {
  const fields = Object.entries(cells)
    .filter(([, cell]) => cell && rows.some((row) => h("td", cell(row) || null).hasChildNodes()))
    .map(([name, cell]) => ({ title: name.split(".")[0], kind: name.split(".")[1], cell }));
  const head = fields.map(({ title, kind }) => h("th", { "data-key": title, scope: "col", class: kind }, title));
  const line = (row) =>
    fields.map(({ title, kind, cell }) => h("td", { "data-key": title, "data-title": title, class: kind }, cell(row)));
  const body = rows.map((row) => h("tr", { "data-key": key(row) }, line(row)));
  const style = `--columns: ${fields.filter(({ kind }) => kind !== "cause").length}`;
  return h("div.scroller", h("table", { style }, h("thead", h("tr", head)), steady("tbody", body)));
}

/** It steps by the answer's cursors, so that rows that come and go do not shift the next page. */
export function pager(page, parameter = "offset") {
  const { items, total, offset, limit } = page;
  const isFirst = !currentRoute().parameters[parameter];
  const [previous, next] =
    "next" in page
      ? [page.previous && `before:${page.previous}`, page.next && `after:${page.next}`]
      : [offset > 0 && Math.max(0, Math.min(offset, total) - limit), offset + limit < total && offset + limit];
  if (isFirst && !next) return null;
  const step = (text, target, exists) => {
    const settings = exists ? { href: withParams({ [parameter]: target || null }) } : { "aria-disabled": true, tabindex: -1 };
    return h("a.button", settings, text);
  };
  const shown = items.length ? `${number(offset + 1)}–${number(offset + items.length)}` : "None";
  return h(
    "nav.pager",
    { "aria-label": "Pages", "data-parameter": parameter },
    note(`${shown} of ${number(total)}`),
    step("Previous", offset > limit && previous, offset > 0 || (!isFirst && items.length === 0)),
    step("Next", next, Boolean(next)),
  );
}

/** The changes to the address that take each list on the screen back to its start, as a new filter must. */
export function firstPages() {
  const parameters = [...document.querySelectorAll(".pager[data-parameter]")].map((each) => each.dataset.parameter);
  return Object.fromEntries(["offset", ...parameters].map((name) => [name, null]));
}

/** A bar of [tone, amount, title] parts. */
export function meter(parts) {
  const shown = parts.filter(([, amount]) => amount > 0);
  const spans = shown.map(([tone, amount, title]) => h(`span.${tone}`, { style: `flex-grow: ${amount}`, title }));
  return h("div.meter", { "aria-hidden": true }, spans);
}

/** Links that set one parameter; `choices` maps each value to its text. */
export function tabs(parameter, choices) {
  const current = currentRoute().parameters[parameter] ?? "";
  const tab = ([value, text]) => {
    const href = withParams({ [parameter]: value, offset: null });
    return h("a", { href, "aria-current": value === current && "true" }, text);
  };
  return h("nav.tabs", { "aria-label": "Filter" }, Object.entries(choices).map(tab));
}

/** Text fields that set parameters as one types; `fields` maps each parameter to its label. */
export function filters(fields, ...before) {
  const { page, parameters } = currentRoute();
  const input = ([name, label]) =>
    h("input", { type: "search", name, value: parameters[name] ?? "", placeholder: label, "aria-label": label });
  const settings = { "data-key": "filters", "data-page": page, autocomplete: "off" };
  return h("form.filters", settings, before, Object.entries(fields).map(input));
}

/** A menu with its label; `choices` are [value, text] pairs. One whose value is null cannot be chosen. */
export function menu(label, attributes, choices, chosen = "") {
  const option = ([value, text]) =>
    h("option", { "data-key": value, value, selected: value === chosen && "", disabled: value === null && "" }, text);
  return h("label.menu", { "data-key": label }, h("span", label), h("select", attributes, choices.map(option)));
}

/** For each of these parameters that is set, a chip that removes it. */
export function filterChips(...names) {
  const { parameters } = currentRoute();
  const chip = (name) => {
    const settings = { href: withParams({ [name]: null, offset: null }), title: "Remove this filter" };
    return h("a.chip", settings, `${name}: ${parameters[name]} ×`);
  };
  return names.filter((name) => parameters[name]).map(chip);
}
