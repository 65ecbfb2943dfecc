// All of a view's state is in its address, `#/page?name=value`, so that any view can be shared.

export function queryString(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const to = (page, parameters = {}) => `#/${page}${queryString(parameters)}`;

export function currentRoute() {
  const [, page, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { page, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/** The address of the current page, with some parameters changed. */
export function withParams(changes) {
  const { page, parameters } = currentRoute();
  return to(page, { ...parameters, ...changes });
}
