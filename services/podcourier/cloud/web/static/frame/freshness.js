// Whether what is on the screen is current, and how the page looks when it is not.
//
// | when                                             | indicator | content        |
// |--------------------------------------------------|-----------|----------------|
// | the cloud does not answer, or cannot read a page | Not live  | grey, reworded |
// | the cloud says that it is not current            | Not live  | grey, reworded |
// | no answer has come for 15 s                      | its age   | grey, reworded |
// | another page is slow to come                     | Loading   | grey           |
// | the cloud gave an answer that it had cached      | its age   | as it is       |
//
// A page's query can hang for as long as the store is locked, so the cloud's status is also asked for on a timer.
import { getCloudStatus, now } from "../base/api.js";
import { h, update } from "../base/dom.js";
import { duration } from "../base/format.js";
import { notice } from "../parts/widgets.js";

const TICK_MS = 400;
const ASK_AFTER_MS = 3000;
const SLOW_MS = 400;
const OUTDATED_AFTER_MS = 15_000;
const AND = new Intl.ListFormat("en-GB");

const main = document.querySelector("main");
const cloud = { status: null, error: null, askedAt: 0, asked: 0, answered: 0 };
const page = { error: null, hasData: false, drawnAt: 0, loadingSince: null, readAt: Infinity, isCurrent: true };

const failure = () => [cloud.error, page.error].find((error) => error?.isOutage);
const isCloudBehind = () => cloud.status?.current === false || (page.hasData && !page.isCurrent);

/** By part of the cloud, why it fails. */
export const cloudProblems = () => cloud.status?.problems ?? {};

function verdict() {
  if (failure() || isCloudBehind()) return { label: "Not live", isOutdated: true };
  const age = `${duration(now() - page.readAt)} old`;
  if (page.hasData && Date.now() - page.drawnAt > OUTDATED_AFTER_MS) return { label: age, isOutdated: true };
  if (page.loadingSince && Date.now() - page.loadingSince > SLOW_MS) return { label: "Loading" };
  if (!page.hasData) return {};
  return { label: now() - page.readAt < OUTDATED_AFTER_MS ? "Live" : age };
}

/** Parts that fail for one reason share a notice. */
function partNotices(tone, textByPart) {
  const partsByText = Map.groupBy(Object.keys(textByPart), (part) => textByPart[part]);
  return [...partsByText].map(([text, parts]) => notice(tone, `The cloud's ${AND.format(parts)}:`, text));
}

function notices() {
  if (cloud.error?.status === 401) return [];
  const { problems = {}, warnings = {} } = cloud.error ? {} : (cloud.status ?? {});
  const lastKnown = "What you see is the last that was known, and may no longer be true.";
  const lead = failure()
    ? page.hasData && notice("bad", failure().message, lastKnown, " Trying again.")
    : isCloudBehind() && notice("bad", "Nothing here is current.", page.hasData && lastKnown);
  return [lead, partNotices("bad", problems), partNotices("warn", warnings)];
}

/** Takes the green and the reassuring words out of `root`. The next page that is current brings them back. */
function withdrawClaims(root) {
  for (const element of root.querySelectorAll(".ok")) element.classList.replace("ok", "stale");
  for (const element of root.querySelectorAll("[data-otherwise]")) update(element, element.dataset.otherwise);
}

function show(content) {
  const { label, isOutdated = false } = verdict();
  if (content) {
    const model = h("div", content);
    if (isOutdated) withdrawClaims(model);
    update(main, [...model.childNodes]);
  } else if (isOutdated) {
    withdrawClaims(main);
  }
  document.body.classList.toggle("outdated", isOutdated || label === "Loading");
  const indicator = document.getElementById("freshness");
  indicator.ariaLive = label === "Not live" ? "polite" : "off"; // A screen reader would read out an age each second.
  update(indicator, label && h(`span.key.${label === "Live" ? "ok" : "stale"}`, label));
  update(document.getElementById("alerts"), notices());
}

/** The router tells what became of the page's requests, with the new `content` if there is any. */
export function setPageState(changes, content) {
  Object.assign(page, changes);
  show(content);
}

/** Requests overlap when one hangs, so the answer to an earlier one never replaces that to a later one. */
export async function checkCloud() {
  const number = ++cloud.asked;
  cloud.askedAt = Date.now();
  const outcome = await getCloudStatus().then((status) => ({ status, error: null }), (error) => ({ error }));
  if (number > cloud.answered) Object.assign(cloud, outcome, { answered: number });
  show();
  if (cloud.error) throw cloud.error;
}

function tick() {
  if (document.hidden || cloud.error?.status === 401) return;
  show();
  if (Date.now() - cloud.askedAt > ASK_AFTER_MS) checkCloud().catch(() => {}); // It has shown its error.
}

setInterval(tick, TICK_MS);
document.addEventListener("visibilitychange", tick);
