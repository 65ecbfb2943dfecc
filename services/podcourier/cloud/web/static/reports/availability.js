// Availability by day, and by site, workload or label, each with its CSV.
import { getInBackground } from "../base/api.js";
import { h } from "../base/dom.js";
import { duration, number } from "../base/format.js";
import { currentRoute, labelTerm, sites, withParams } from "../base/routes.js";
import { narrowed, siteLabels } from "../frame/site-filter.js";
import { card, empty, link, menu, nodeLink, note, pager, table, workloadLink } from "../parts/widgets.js";
import { csvButton } from "./csv.js";
import { getReportPage } from "./pages.js";
import { currentPeriod, daysOfPeriod } from "./periods.js";

const DAY_S = 86_400;
const ROWS = 10;
const MOST_DAYS = 500;
const DAY_LABELS = 5;
const EXPLANATION =
  "Days run from midnight to midnight in UTC. The percentage is the time up, out of the time up or down. " +
  "Times are added up over sites and workloads.";
const NAMES = new Map([["node", "Site"], ["workload", "Workload"]]);
const TIMES = [
  { key: "up_s", label: "Up", look: "is-up.ok" },
  { key: "down_s", label: "Down", look: "is-down.bad" },
  { key: "unknown_s", label: "Unknown", look: "is-unknown.stale" },
  { key: "planned_s", label: "Planned", look: "is-planned.planned" },
];

const percentText = ({ percent }) => (percent === null ? "No figure" : `${percent.toFixed(percent % 100 ? 3 : 0)}%`);
// A fleet's times add up to centuries, which read better as days.
const timeText = (seconds) => (seconds < 100 * DAY_S ? duration(seconds * 1000) : `${number(Math.floor(seconds / DAY_S))}d`);
const timeKey = (row, { key, label }) => row[key] > 0 && `${label} ${timeText(row[key])}`;
const dayText = (day) => new Date(day).toLocaleDateString(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
const parts = (row) => TIMES.map(({ key, look }) => row[key] > 0 && h(`span.mark.${look}`, { style: `flex-grow: ${row[key]}` }));
const waiting = (report) => empty(report ? (report.error ?? "Nothing is known of this period.") : "Adding up…");

function figureTable(rows, column, title, name) {
  return table(rows, (row) => JSON.stringify(row[column]), {
    [`${title}.name`]: name,
    "Availability.figure": (row) => h("strong", percentText(row)),
    "Share of the time.bar": (row) => h("div.shares", { "aria-hidden": true }, parts(row)),
    ...Object.fromEntries(TIMES.map(({ key, label }) => [`${label}.figure`, (row) => row[key] > 0 && timeText(row[key])])),
  });
}

/** Shares hide the difference between 99% and 99.9%, so the time down also has bars of its own. */
function dayChart(rows) {
  const worst = rows.reduce((one, other) => (other.down_s > one.down_s ? other : one));
  const byDay = new Map(rows.map((row) => [row.day, row]));
  const days = daysOfPeriod(rows[0].day, rows.at(-1).day, MOST_DAYS);
  const every = Math.ceil(days.length / DAY_LABELS);
  const bar = (day, index) => {
    const row = byDay.get(day) ?? { percent: null };
    const title = [`${dayText(day)}: ${percentText(row)}`, ...TIMES.map((time) => timeKey(row, time))];
    const hasLabel = index % every === 0 && index + every <= days.length;
    const down = row.down_s > 0 && h("span.mark.is-down.bad", { style: `height: ${(100 * row.down_s) / worst.down_s}%` });
    return h(
      "div",
      { title: title.filter(Boolean).join("\n") },
      worst.down_s > 0 && h("div.time-down", down),
      h("div.shares", parts(row)),
      hasLabel && note(dayText(day)),
    );
  };
  const scale = `The upper bars show each day's time down. The tallest is ${timeText(worst.down_s)}, on ${dayText(worst.day)}.`;
  return [
    h("div.days", { "aria-hidden": true, style: `--days: ${days.length}` }, days.map(bar)),
    h("p.explained", note(worst.down_s > 0 && `${scale} `, EXPLANATION)),
  ];
}

function headline(overall) {
  const key = (time) => overall[time.key] > 0 && h("span", h(`i.mark.${time.look}`), timeKey(overall, time));
  return h("div.overall", h("strong", percentText(overall)), h("div.legend", TIMES.map(key)));
}

/** `subject` may name a workload and its namespace. */
export function byDayCard(subject) {
  const query = { ...subject, ...sites(), ...currentPeriod(), by: "day" };
  const report = getInBackground("availability", { ...query, limit: MOST_DAYS });
  if (!report?.items.length) return card("Availability by day", null, waiting(report));
  const figures = figureTable(report.items, "day", "Day", (row) => row.day);
  return card(
    "Availability by day",
    csvButton(query),
    headline(report.overall),
    dayChart(report.items),
    h("details.figures", h("summary", "Each day's figures"), figures),
  );
}

function groupName(by, column) {
  if (by === "node") return nodeLink;
  if (by === "workload") return workloadLink;
  return (row) => {
    const term = row[column] === null ? `!${by}` : labelTerm(by, row[column]);
    return link(withParams({ node_selector: narrowed(by, term), by: "node", offset: null }), row[column] ?? `No ${by}`);
  };
}

export function byGroupCard(subject) {
  const { by: given = "node", offset } = currentRoute().parameters;
  const by = String(given);
  const labels = siteLabels().map(({ key }) => key);
  const keys = new Set(["node", ...(subject.workload ? [] : ["workload"]), ...labels, by]);
  const groups = [...keys].map((key) => [key, NAMES.get(key) ?? key]);

  const query = { ...subject, ...sites(), ...currentPeriod(), by };
  const report = getReportPage("availability", { ...query, sort: "health", limit: ROWS }, offset);
  const [column] = Object.keys(report?.items[0] ?? {});
  const title = NAMES.get(by) ?? "Label";
  const choice = h("form", { "data-page": currentRoute().page }, menu("Group by", { name: "by" }, groups, by));
  const controls = h("div.spans", choice, column && csvButton(query));
  const content = column ? figureTable(report.items, column, title, groupName(by, column)) : waiting(report);
  const made = card(`Availability by ${by === "node" ? "site" : by}`, controls, content, report?.total > 0 && pager(report));
  made.dataset.key = "groups"; // The menu that has focus stays, though the title changes.
  return made;
}
