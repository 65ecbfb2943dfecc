// The card of a pod's or a site's changes.
import { h } from "../base/dom.js";
import { count, dateTime, duration, elapsed, timestamp } from "../base/format.js";
import { currentRoute, withParams } from "../base/routes.js";
import { badge, podStatusText, podTone } from "./health.js";
import { card, code, empty, note, pager, podLink, steady } from "./widgets.js";

/** A pod's first change shows its images too, since an upgrade usually creates a new pod. */
function newImages({ removed, images, previous_images: previous }) {
  if (removed || !images || images.join() === previous?.join()) return null;
  return [images.map(code), previous?.length > 0 && note(`was ${previous.join(", ")}`)];
}

function entry(change, { withPod, stale }) {
  const tone = stale && podTone(change) === "ok" ? "done" : podTone(change);
  const status = badge(tone, podStatusText(change));
  const details = [
    change.restarts > 0 && !change.removed && note(count(change.restarts, "restart")),
    newImages(change),
    change.delivery === "late" && note(`waited ${elapsed({ since: change.at, until: change.received_at })}`),
    !change.at_is_known && note(`the time is a guess; the site's clock said ${dateTime(change.observed_at)}`),
  ];
  return h(
    `li.change.${tone}`,
    { "data-key": change.id },
    timestamp(change.at),
    h("div", withPod && podLink(change), status, details, change.cause && h("p", change.cause)),
  );
}

function caption({ outage }) {
  if (!outage) {
    return [h("strong", "Delivered late"), "The broker or the cloud may have been down."];
  }
  const length = duration(Date.parse(outage.until) - Date.parse(outage.since));
  return [h("strong", "Recorded offline"), `The site was offline for ${length}, until ${dateTime(outage.until)}.`];
}

/** Changes that were delivered late are grouped, in one block for each outage. */
function changeList(history, options) {
  if (history.items.length === 0) return empty("No changes are on record here.");
  const runs = [];
  history.items.forEach((change) => {
    const group = change.outage?.id ?? (change.delivery === "late" ? "late" : null);
    if (runs.at(-1)?.group !== group) runs.push({ group, first: change, entries: [] });
    runs.at(-1).entries.push(entry(change, options));
  });
  const block = ({ group, first, entries }) => {
    if (group === null) return entries;
    return h("li.offline", { "data-key": `run-${first.id}` }, h("header", caption(first)), h("ol", entries));
  };
  return steady("ol.changes", runs.map(block));
}

/** A link to the changes that were recorded in an outage, or to all. It scrolls to their card. */
export const outageLink = ({ outage }, text = "What happened") =>
  h("a", { href: withParams({ outage, changes: null }), "data-shows-changes": "" }, text);

/** The parameters of `history` that the address asks for. */
export function chosenChanges() {
  const { outage, since, until, changes: offset } = currentRoute().parameters;
  return outage ? { outage, offset } : { since, until, offset };
}

/** `options` are `withPod`, which names each change's pod, and `stale`. */
export function changesCard(history, options) {
  const { outage, since, until } = chosenChanges();
  const title = outage ? "Changes during that outage" : since || until ? "Changes in the timeline's span" : "Changes";
  const all = outage && outageLink({ outage: null }, "All changes");
  const list = history.error ? empty(history.error) : [changeList(history, options), pager(history, "changes")];
  return h("div.changes-place", { "data-key": "changes", tabindex: -1 }, card(title, all, list));
}

addEventListener("click", ({ target }) => {
  if (!target.closest("[data-shows-changes]")) return;
  const changes = document.querySelector(".changes-place");
  changes.scrollIntoView();
  changes.focus({ preventScroll: true });
});
