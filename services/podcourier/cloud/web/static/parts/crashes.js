// Crashes, with their last lines.
import { h } from "../base/dom.js";
import { ago, count, timestamp } from "../base/format.js";
import { to } from "../base/routes.js";
import { card, code, empty, link, logLines, nodeLink, note, pager, steady } from "./widgets.js";

function howItEnded({ container, exit_code: exitCode, reason, times }) {
  const ended = exitCode === null ? "ended" : `exited with code ${exitCode}`;
  return `container ${container} ${ended}${reason ? ` (${reason})` : ""}${times > 1 ? `, ${times} times` : ""}`;
}

const lastLines = ({ log, no_log: why }) => (why ? note(`No last lines: ${why}.`) : logLines(log));

function whatCrashed(crash, ...where) {
  const { node, uid, pod } = crash;
  return h("span", link(to("pod", { node, uid }), pod), where, ": ", howItEnded(crash));
}

export const crashDetails = (crash) => h("div.crash", h("p", whatCrashed(crash), code(crash.image)), lastLines(crash));

/** Lines that repeat those of the crash above are left out. */
export function crashesCard(crashes, aside = null) {
  const entry = (crash, index) => {
    const above = crashes.items[index - 1];
    const isRepeat = above?.log === crash.log;
    return h(
      "li.crash",
      { "data-key": crash.id },
      h("p", timestamp(crash.happened_at), whatCrashed(crash), code(crash.image)),
      isRepeat ? !crash.no_log && note("The same last lines.") : lastLines(crash),
    );
  };
  return crashes.total > 0 && card("Crashes", aside, steady("ol.crashes", crashes.items.map(entry)), pager(crashes, "crashes"));
}

export function crashesByImageCard(images) {
  const entry = ({ image, crashes, nodes, last_at: lastAt, example }) =>
    h(
      "li.crash",
      { "data-key": image },
      h("header", code(image ?? "no image"), note(`${count(crashes, "crash", "crashes")} at ${count(nodes, "site")}, the last `, ago(lastAt))),
      h("p", timestamp(example.happened_at), whatCrashed(example, " at ", nodeLink(example))),
      lastLines(example),
    );
  const none = images ? (images.error ?? "No crash is on record for this period.") : "Counting crashes…";
  const content = images?.items.length ? [steady("ol.crashes", images.items.map(entry)), pager(images, "crashes")] : empty(none);
  return card("Crashes by image", null, content);
}
