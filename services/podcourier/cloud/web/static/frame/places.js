// Scroll position and focus, as one moves between addresses. The browser cannot restore them by itself, because a
// page's content arrives after the navigation has ended.
import { currentRoute } from "../base/routes.js";

const SUBJECTS = ["id", "node", "uid", "workload"]; // The parameters that say what a page is about.

history.scrollRestoration = "manual";
const places = new Map(); // By entry of the browser's history.
let shown = { entry: null, subject: null };
let isUnderWay = false;

/** Call it when the address has changed, while the old page is still on the screen. */
export function leave() {
  if (!isUnderWay) {
    const focused = document.querySelector("main a:focus-visible");
    places.set(shown.entry, { top: scrollY, href: focused?.getAttribute("href") });
  }
  if (!history.state) history.replaceState({ entry: Math.random() }, "");
  isUnderWay = true;
}

/** Call it when a page has been drawn. */
export function arrive(main) {
  if (!isUnderWay) return;
  isUnderWay = false;
  const { page, parameters } = currentRoute();
  const subject = JSON.stringify([page, SUBJECTS.map((name) => parameters[name])]);
  const isAnotherPage = subject !== shown.subject;
  shown = { entry: history.state?.entry, subject };
  const place = places.get(shown.entry);
  const link = [...main.querySelectorAll("a[href]")].find((each) => each.getAttribute("href") === place?.href);
  if (isAnotherPage && !document.activeElement.matches("input")) (link ?? main).focus({ preventScroll: true });
  if (place || isAnotherPage) scrollTo(0, place?.top ?? 0);
  else document.activeElement.closest(".pager")?.closest(".card").scrollIntoView();
}
