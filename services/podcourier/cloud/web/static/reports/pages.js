// A slow report, a page at a time.
import { getInBackground } from "../base/api.js";

const lastPages = new Map();

/** The page before stays until this one has come, so that the pager keeps its place and its focus. */
export function getReportPage(name, query, offset) {
  const key = name + JSON.stringify(query);
  const page = getInBackground(name, { ...query, offset }) ?? lastPages.get(key) ?? null;
  lastPages.set(key, page);
  return page;
}
