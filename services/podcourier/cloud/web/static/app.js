// Shows the page that the address names, and keeps it fresh.
import { Refusal, askCloud, takeAnswersAge, token } from "./api.js";
import { h, update } from "./dom.js";
import { duration } from "./format.js";
import { fleet } from "./pages/fleet.js";
import { nodes, pods, search, workloads } from "./pages/lists.js";
import { node } from "./pages/node.js";
import { pod } from "./pages/pod.js";
import { signIn } from "./pages/sign-in.js";
import { workload } from "./pages/workload.js";
import { here, to } from "./routes.js";
import { empty, heading, link, notice } from "./widgets.js";

const REFRESH_MS = 2000;
const TYPING_MS = 250;
const SLOW_MS = 400;
const TRUSTED_MS = 15_000;
const PAGES = new Map(Object.entries({ "": fleet, nodes, node, pods, pod, workloads, workload, search }));

const main = document.querySelector("main");
const searchField = document.querySelector("#search input");
const byId = (id) => document.getElementById(id);

let turn = 0; // Answers that belong to an earlier turn are dropped.
let shown = { address: null, page: null, at: 0 };
let nextRefresh, typing;

function draw(content) {
  const { page } = here();
  if (page !== shown.page) main.replaceChildren();
  update(main, content);
  shown = { address: location.hash, page, at: Date.now() };
  document.title = `${main.querySelector("h1").textContent} · podcourier`;
  for (const tab of document.querySelectorAll("[data-section]")) {
    tab.ariaCurrent = tab.dataset.section.startsWith(page || "fleet") ? "page" : null;
  }
  byId("sign-out").hidden = !token.get();
}

/** What is on the page but may no longer be true loses its colours. */
function showPulse(words, isAnswered) {
  document.body.classList.toggle("outdated", !isAnswered);
  update(byId("pulse"), words && h(`span.key.${words === "Live" ? "ok" : "stale"}`, words));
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
  showPulse(isOutage && "Not live", !isOutage);
}

async function refresh() {
  clearTimeout(nextRefresh);
  const mine = ++turn;
  const { page, parameters } = here();
  const isNew = shown.address !== location.hash;
  const wait = isNew ? SLOW_MS : shown.at + TRUSTED_MS - Date.now();
  const slow = setTimeout(() => mine === turn && showPulse("Loading", false), Math.max(wait, SLOW_MS));
  try {
    const { problems } = await askCloud();
    if (!PAGES.has(page)) throw new Refusal(404, "There is no such page.");
    const content = await PAGES.get(page)(parameters);
    if (mine !== turn) return;
    draw(content);
    shown.wasAnswered = true;
    update(byId("alerts"), Object.entries(problems).map(([part, words]) => notice("bad", `The cloud's ${part}:`, words)));
    const age = takeAnswersAge();
    showPulse(age < TRUSTED_MS ? "Live" : `${duration(age)} old`, true);
  } catch (error) {
    if (!(error instanceof Refusal)) reportError(error);
    if (mine !== turn) return;
    showFailure(error);
    if (error.status === 401) return;
  } finally {
    clearTimeout(slow);
  }
  if (!document.hidden) nextRefresh = setTimeout(refresh, REFRESH_MS);
}

async function navigate() {
  const { page, parameters } = here();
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
  clearTimeout(typing);
  if (!form.isConnected) return;
  const { page, parameters } = here();
  const stays = page === form.dataset.page;
  const fields = Object.fromEntries(new FormData(form));
  const address = to(form.dataset.page, { ...(stays && parameters), ...fields, offset: null });
  history[stays ? "replaceState" : "pushState"](null, "", address);
  refresh();
}

addEventListener("input", ({ target: { form } }) => {
  clearTimeout(typing);
  if (form?.dataset.page) typing = setTimeout(applyForm, TYPING_MS, form);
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
  clearTimeout(typing);
  navigate();
});
addEventListener("late-answer", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
navigate();
