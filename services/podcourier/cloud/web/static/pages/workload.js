import { ApiError, get, onStatus } from "../base/api.js";
import { h } from "../base/dom.js";
import { age, count } from "../base/format.js";
import { sites, to } from "../base/routes.js";
import { crashesByImageCard } from "../parts/crashes.js";
import { WORKLOAD_HEALTH, badge, workloadBadge } from "../parts/health.js";
import { repositoryCard } from "../parts/rollouts.js";
import { podTable } from "../parts/tables.js";
import { card, claim, code, empty, filterChips, heading, link, nodeLink, note, pager, table } from "../parts/widgets.js";
import { byDayCard, byGroupCard } from "../reports/availability.js";
import { getReportPage } from "../reports/pages.js";
import { currentPeriod, periodControls } from "../reports/periods.js";

const ROWS = 10;
const IMAGES = 5;
const NOT_UP = ["missing", "down", "degraded", "unknown"];

function healthBadges(counts) {
  const made = ([health, { label, tone }]) =>
    counts[health] > 0 && badge(tone, [tone === "ok" ? claim(label, "Not known") : label, ` at ${count(counts[health], "site")}`]);
  return Object.entries(WORKLOAD_HEALTH).map(made);
}

function troubleCard(rows) {
  const cells = {
    "Site.name": (each) => [nodeLink(each), note(each.namespace)],
    "Health.state": workloadBadge,
    "For.tight": (each) => age(each.since),
    "Image.remark": (each) => each.images.length > 0 && each.images.map((image) => h("div", code(image))),
    "Why.cause": (each) => each.health !== "unknown" && each.cause,
  };
  const key = (each) => `${each.node}/${each.namespace}`;
  return rows.total > 0 && card("Where it is not up", null, table(rows.items, key, cells), pager(rows, "trouble"));
}

/** A workload that has gone from every site keeps its page for as long as it has a past. */
async function withoutPods(subject, error) {
  const past = await get("workload_history", { ...subject, limit: 1 });
  if (past.total === 0) throw new ApiError(404, error.message);
  return { containers: [] };
}

export async function workload(parameters) {
  const subject = { workload: parameters.workload, namespace: parameters.namespace };
  const chosen = { ...subject, ...sites() };
  const [found, counts, trouble, pods] = await Promise.all([
    get("workload", chosen).catch(onStatus(404, (error) => withoutPods(subject, error))),
    get("workloads", chosen),
    get("node_workloads", { ...chosen, health: NOT_UP, offset: parameters.trouble, limit: ROWS }),
    get("pods", { ...chosen, sort: "name", offset: parameters.pods, limit: ROWS }),
  ]);
  const crashes = getReportPage("crashes_by_image", { ...chosen, ...currentPeriod(), limit: IMAGES }, parameters.crashes);
  const nowhere = `It has no pod at ${chosen.node_selector ? "the chosen sites" : "any site"}.`;
  return [
    heading([link(to("workloads"), "Workloads")], subject.workload, healthBadges(counts.items[0]?.health ?? {}), filterChips("namespace")),
    found.containers.map((container) => repositoryCard(subject, container)),
    troubleCard(trouble),
    pods.total === 0 && card("Pods", null, empty(nowhere)),
    periodControls(),
    crashesByImageCard(crashes),
    byDayCard(subject),
    byGroupCard(subject),
    pods.total > 0 && card("Pods", link(to("pods", subject), "Filter"), podTable(pods.items), pager(pods, "pods")),
  ];
}
