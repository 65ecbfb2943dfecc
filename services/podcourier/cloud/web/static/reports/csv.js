// The button that downloads all rows of a report.
import { ApiError, download } from "../base/api.js";
import { h } from "../base/dom.js";
import { note } from "../parts/widgets.js";

const remarks = new Map(); // By query: that its download is under way, or why it failed.

export function csvButton(query) {
  const key = JSON.stringify(query);
  const settings = { type: "button", "data-key": "csv", "data-csv": key, title: `Every row, by ${query.by}` };
  return h("div.spans", remarks.get(key) && note(remarks.get(key)), h("button", settings, "Download CSV"));
}

function setRemark(key, text) {
  remarks.set(key, text);
  dispatchEvent(new Event("background-answer")); // The page is drawn again at once.
}

addEventListener("click", async ({ target }) => {
  const key = target.dataset?.csv;
  if (!key) return;
  const query = JSON.parse(key);
  const name = ["availability", query.workload, "by", query.by, query.since, query.until].filter(Boolean).join("-");
  setRemark(key, "Preparing…");
  try {
    await download("availability.csv", query, `${name}.csv`);
    setRemark(key, null);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    setRemark(key, error.message);
  }
});
