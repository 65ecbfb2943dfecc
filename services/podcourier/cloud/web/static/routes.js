// All of a view's state is in its address, `#/page?name=value`, so that any view can be shared.

export function queryString(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const to = (page, parameters = {}) => `#/${page}${queryString(parameters)}`;

export function here() {
  const [, page, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { page, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/** This page, with some parameters changed. */
export function amended(changes) {
  const { page, parameters } = here();
  return to(page, { ...parameters, ...changes });
}
