// All of a view's state is in its address, `#/page?name=value`, so that any view can be shared.
const SELECTORS = ["node_selector", "selector"];

/** A list gives its parameter once for each value. */
export function queryString(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const given = pairs.filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** A parameter that is given twice becomes a list, or one selector with the terms of both. */
export function currentRoute() {
  const [, page, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const given = new URLSearchParams(query);
  const valueOf = (name) => {
    const values = given.getAll(name).filter(Boolean);
    return values.length > 1 && !SELECTORS.includes(name) ? values : values.join(",") || undefined;
  };
  return { page, parameters: Object.fromEntries([...given.keys()].map((name) => [name, valueOf(name)])) };
}

/** The sites' filter, as a parameter of an address or of the API. */
export const sites = () => ({ node_selector: currentRoute().parameters.node_selector });

/** A page's address. It keeps the sites' filter, unless `parameters` has a `node_selector` of its own. */
export const to = (page, parameters = {}) => `#/${page}${queryString({ ...parameters, ...sites(), ...parameters })}`;

/** The address of the current page, with some parameters changed. */
export function withParams(changes) {
  const { page, parameters } = currentRoute();
  return to(page, { ...parameters, ...changes });
}

/** The selector of one label. A value that is more than a plain word is quoted. */
export function labelTerm(key, value) {
  return `${key}=${/^[\w./:@-]*$/.test(value) ? value : `"${value.replace(/["\\]/g, "\\$&")}"`}`;
}
