// The router: shows the page for the current URL, and refreshes it periodically.
import { ApiError, getCloudStatus, takeOldestAnswerAge, token } from "./api.js";
import { h, update } from "./dom.js";
import { duration } from "./format.js";
import { fleet } from "./pages/fleet.js";
import { nodes, pods, search, workloads } from "./pages/lists.js";
import { node } from "./pages/node.js";
import { pod } from "./pages/pod.js";
import { signIn } from "./pages/sign-in.js";
import { workload } from "./pages/workload.js";
import { currentRoute, to } from "./routes.js";
import { empty, heading, link, notice } from "./widgets.js";

const REFRESH_MS = 2000;
const DEBOUNCE_MS = 250;
const SLOW_MS = 400;
const OUTDATED_AFTER_MS = 15_000;
const PAGES = new Map(Object.entries({ "": fleet, nodes, node, pods, pod, workloads, workload, search }));

const main = document.querySelector("main");
const searchField = document.querySelector("#search input");
const byId = (id) => document.getElementById(id);

let latestId = 0; // Numbers each refresh, so that answers to an earlier one are dropped.
let shown = { address: null, page: null, at: 0 };
let nextRefresh, debounceTimer;

function draw(content) {
  const { page } = currentRoute();
  if (page !== shown.page) main.replaceChildren();
  update(main, content);
  shown = { address: location.hash, page, at: Date.now() };
  document.title = `${main.querySelector("h1").textContent} · podcourier`;
  for (const tab of document.querySelectorAll("[data-section]")) {
    tab.ariaCurrent = tab.dataset.section.startsWith(page || "fleet") ? "page" : null;
  }
  byId("sign-out").hidden = !token.get();
}

/** Updates the "Live" indicator, and greys out a page whose data may be out of date. */
function showFreshness(text, isAnswered) {
  document.body.classList.toggle("outdated", !isAnswered);
  update(byId("freshness"), text && h(`span.key.${text === "Live" ? "ok" : "stale"}`, text));
}

function showFailure(error) {
  const isOutage = !error.status || error.status >= 500;
  if (isOutage && shown.address === location.hash && shown.wasAnswered) {
    const old = duration(Date.now() - shown.at);
    update(byId("alerts"), notice("bad", error.message, `This page is ${old} old. Trying again.`));
  } else if (error.status === 401) {
    update(byId("alerts"));
    draw(signIn());
    byId("token").select();
  } else {
    update(byId("alerts"));
    const title = { 400: "That link is not valid", 404: "Not found" }[error.status] ?? "Not available";
    draw([heading([], title), h("div.card", empty(error.message, " ", link(to(""), "Back to the fleet")))]);
  }
  showFreshness(isOutage && "Not live", !isOutage);
}

async function refresh() {
  clearTimeout(nextRefresh);
  const id = ++latestId;
  const { page, parameters } = currentRoute();
  const isNew = shown.address !== location.hash;
  const wait = isNew ? SLOW_MS : shown.at + OUTDATED_AFTER_MS - Date.now();
  const slow = setTimeout(() => id === latestId && showFreshness("Loading", false), Math.max(wait, SLOW_MS));
  try {
    const { problems } = await getCloudStatus();
    if (!PAGES.has(page)) throw new ApiError(404, "There is no such page.");
    const content = await PAGES.get(page)(parameters);
    if (id !== latestId) return;
    draw(content);
    shown.wasAnswered = true;
    update(byId("alerts"), Object.entries(problems).map(([part, text]) => notice("bad", `The cloud's ${part}:`, text)));
    const age = takeOldestAnswerAge();
    showFreshness(age < OUTDATED_AFTER_MS ? "Live" : `${duration(age)} old`, true);
  } catch (error) {
    if (!(error instanceof ApiError)) reportError(error);
    if (id !== latestId) return;
    showFailure(error);
    if (error.status === 401) return;
  } finally {
    clearTimeout(slow);
  }
  if (!document.hidden) nextRefresh = setTimeout(refresh, REFRESH_MS);
}

async function navigate() {
  const { page, parameters } = currentRoute();
  const isAnotherPage = page !== shown.page;
  searchField.value = page === "search" ? (parameters.q ?? "") : "";
  await refresh();
  if (isAnotherPage && document.activeElement !== searchField) {
    (byId("token") ?? main).focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

/** A form's fields become parameters of its page. Typing does not fill the browser's history. */
function applyForm(form) {
  clearTimeout(debounceTimer);
  if (!form.isConnected) return;
  const { page, parameters } = currentRoute();
  const isSamePage = page === form.dataset.page;
  const fields = Object.fromEntries(new FormData(form));
  const address = to(form.dataset.page, { ...(isSamePage && parameters), ...fields, offset: null });
  history[isSamePage ? "replaceState" : "pushState"](null, "", address);
  refresh();
}

addEventListener("input", ({ target: { form } }) => {
  clearTimeout(debounceTimer);
  if (form?.dataset.page) debounceTimer = setTimeout(applyForm, DEBOUNCE_MS, form);
});
addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.dataset.page) return applyForm(event.target);
  token.set(new FormData(event.target).get("token").trim());
  refresh();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  searchField.select();
});
byId("sign-out").addEventListener("click", () => {
  token.forget();
  location.reload();
});
byId("skip").addEventListener("click", () => main.focus());
addEventListener("click", ({ target }) => target.closest(".pager a[href]")?.closest(".card").scrollIntoView());
addEventListener("hashchange", () => {
  clearTimeout(debounceTimer);
  navigate();
});
addEventListener("background-answer", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
navigate();
