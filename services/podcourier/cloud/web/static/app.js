// The router: shows the page for the current URL, and refreshes it periodically.
import { ApiError, takeFreshness, token } from "./base/api.js";
import { h } from "./base/dom.js";
import { currentRoute, to } from "./base/routes.js";
import { checkCloud, setPageState } from "./frame/freshness.js";
import { arrive, leave } from "./frame/places.js";
import { isTypingSelector, showSiteFilter } from "./frame/site-filter.js";
import { availability } from "./pages/availability.js";
import { fleet } from "./pages/fleet.js";
import { incident, incidents } from "./pages/incidents.js";
import { nodes, pods, search, workloads } from "./pages/lists.js";
import { node } from "./pages/node.js";
import { pod } from "./pages/pod.js";
import { signIn } from "./pages/sign-in.js";
import { workload } from "./pages/workload.js";
import { empty, errorText, firstPages, heading, link } from "./parts/widgets.js";

const REFRESH_MS = 2000;
const DEBOUNCE_MS = 250;
const PAGES = new Map(
  Object.entries({ "": fleet, incidents, incident, nodes, node, pods, pod, workloads, workload, availability, search }),
);
const ERROR_TITLES = { 400: "That link is not valid", 404: "Not found" };

const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);

let latestId = 0; // Numbers each refresh, so that answers to an earlier one are dropped.
let shown = { address: null, page: null, hasData: false };
let isRefreshing = false;
let hasNews = false; // A slow query has answered since the refresh under way began.
let nextRefresh, debounceTimer;

function draw(content, state) {
  const { page } = currentRoute();
  const wasSignIn = Boolean(byId("token"));
  if (page !== shown.page) main.replaceChildren();
  shown = { address: location.hash, page, hasData: !state.error };
  setPageState({ ...state, drawnAt: Date.now(), hasData: shown.hasData, loadingSince: null }, content);
  document.title = `${main.querySelector("h1").textContent} · podcourier`;
  byId("sign-out").hidden = !token.get();
  arrive(main);
  if (wasSignIn && !byId("token")) main.focus();
}

function showFailure(error) {
  if (error.isOutage && shown.address === location.hash && shown.hasData) {
    setPageState({ error });
  } else if (error.status === 401) {
    draw(signIn(), { error });
    byId("token").select();
  } else {
    const isRefused = error.status === 400;
    const title = isRefused && isTypingSelector() ? "Sites by label" : (ERROR_TITLES[error.status] ?? "Not available");
    const back = link(to("", isRefused ? { node_selector: null } : {}), "Back to the fleet");
    draw([heading([], title), h("div.card", empty(errorText(error.message), " ", back))], { error });
  }
}

async function refresh() {
  clearTimeout(nextRefresh);
  const [id, address] = [++latestId, location.hash];
  const isSuperseded = () => id !== latestId || address !== location.hash; // `hashchange` comes a moment later.
  [isRefreshing, hasNews] = [true, false];
  const { page, parameters } = currentRoute();
  if (shown.address !== address) setPageState({ loadingSince: Date.now() });
  try {
    await checkCloud();
    if (isSuperseded()) return;
    takeFreshness(); // What an abandoned refresh has read does not count.
    showSiteFilter();
    if (!PAGES.has(page)) throw new ApiError(404, "There is no such page.");
    const content = await PAGES.get(page)(parameters);
    if (isSuperseded()) return;
    draw(content, { error: null, ...takeFreshness() });
  } catch (error) {
    if (!(error instanceof ApiError)) reportError(error);
    if (isSuperseded()) return;
    showFailure(error instanceof ApiError ? error : new ApiError(0, `This page failed: ${error.message}.`));
    if (error.status === 401) return; // Signing in starts the next refresh.
  }
  isRefreshing = false;
  if (!document.hidden) nextRefresh = setTimeout(refresh, hasNews ? 0 : REFRESH_MS);
}

/** A refresh under way is left to finish: to start it again would delay the page's first drawing. */
function onBackgroundAnswer() {
  hasNews = true;
  if (isRefreshing) showSiteFilter();
  else refresh();
}

function showTabs() {
  for (const tab of document.querySelectorAll("[data-section]")) {
    const { section } = tab.dataset;
    tab.href = to(section === "fleet" ? "" : section);
    if (tab.closest("nav")) tab.ariaCurrent = section.startsWith(currentRoute().page || "fleet") ? "page" : null;
  }
}

/** A field shows what is applied. A refresh leaves the one with focus alone, since someone may be typing. */
function resetFields() {
  const { page, parameters } = currentRoute();
  for (const form of document.querySelectorAll("form[data-page]")) form.reset(); // Menus and dates have defaults.
  for (const field of document.querySelectorAll("form[data-page] [type=search]")) {
    field.value = [page, "*"].includes(field.form.dataset.page) ? (parameters[field.name] ?? "") : "";
  }
}

function navigate() {
  clearTimeout(debounceTimer);
  leave();
  showSiteFilter();
  resetFields();
  showTabs();
  refresh();
}

/** A form's fields become parameters of its page; `*` is the current one. Typing does not fill the history. */
function applyForm(form) {
  clearTimeout(debounceTimer);
  if (!form.isConnected) return;
  const { page, parameters } = currentRoute();
  const fields = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
  if ([page, "*"].includes(form.dataset.page)) {
    history.replaceState(history.state, "", to(page, { ...parameters, ...fields, ...firstPages() }));
  } else {
    history.pushState(null, "", to(form.dataset.page, fields));
    leave();
  }
  showTabs();
  refresh();
}

addEventListener("input", ({ target: { form, name } }) => {
  if (!name || !form?.hasAttribute("data-page")) return;
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(applyForm, DEBOUNCE_MS, form);
});
addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.hasAttribute("data-page")) return applyForm(event.target);
  token.set(new FormData(event.target).get("token").trim());
  refresh();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  document.querySelector("#search input").select();
});
byId("sign-out").addEventListener("click", () => {
  token.forget();
  location.reload();
});
byId("skip").addEventListener("click", () => main.focus());
addEventListener("hashchange", navigate);
addEventListener("background-answer", onBackgroundAnswer);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
navigate();
