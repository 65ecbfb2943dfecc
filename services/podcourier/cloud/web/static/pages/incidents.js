// The list of incidents, and one incident's page.
import { ApiError, get, onStatus } from "../base/api.js";
import { h } from "../base/dom.js";
import { count, dateTime, number, timestamp } from "../base/format.js";
import { sites, to } from "../base/routes.js";
import { cloudProblems } from "../frame/freshness.js";
import { INCIDENT_KINDS, OUTAGE_KINDS, badge, incidentBadge, incidentTone } from "../parts/health.js";
import { caveat, incidentList, incidentTable, incidentTitle, length, noIncident, toldText } from "../parts/incidents.js";
import {
  card, code, empty, facts, filterChips, filters, heading, link, logLines, menu, nodeLink, note, notice, pager,
  podLink, siteLabelChips, table, tabs, workloadLink,
} from "../parts/widgets.js";

const ROWS = 25;
const OTHERS = 10;
const SAME_TIME_MS = 60_000;

/** Those of one notification. They show whatever the filter, and also when they have ended. */
async function namedIncidents(id) {
  const { items: kept } = await get("incidents", { id });
  return [
    heading([link(to("incidents"), "Incidents")], "Incidents of one message", note(count(kept.length, "incident"))),
    h("section.card", kept.length ? incidentList(kept) : empty("The store has none of these incidents.")),
  ];
}

export async function incidents({ id, state, kind, q, node, workload, offset }) {
  if (id) return namedIncidents(id);
  const page = await get("incidents", { state, kind, q, node, workload, offset, limit: ROWS, ...sites() });
  const isFiltered = kind || q || node || workload || offset || sites().node_selector;
  const none = isFiltered ? "No incident matches." : state ? "No incident is on record." : noIncident();
  return [
    heading([], "Incidents", note(count(page.total, "incident"))),
    filters(
      { q: "Site, workload or cause" },
      tabs("state", { "": "Open", ended: "Past", all: "All" }),
      menu("Kind", { name: "kind" }, [["", "All"], ...Object.entries(INCIDENT_KINDS)], kind),
      filterChips("node", "workload"),
    ),
    h("section.card", page.items.length ? incidentList(page.items) : empty(none), pager(page)),
  ];
}

function incidentFacts(found) {
  const { node, workload, mute, ended_at: ended } = found;
  const muteDetails = [mute?.reason, mute?.until && `until ${dateTime(mute.until)}`].filter(Boolean).join(", ");
  return facts({
    Site: node && nodeLink(found),
    Workload: node && workload && [workloadLink(found), " ", note(`in ${found.namespace}`)],
    Since: timestamp(found.started_at),
    Ended: ended && timestamp(ended),
    [ended ? "Lasted" : "Open for"]: length(found),
    Outage: OUTAGE_KINDS[found.outage_kind],
    Notification: [toldText(found), muteDetails && [" ", note(`(${muteDetails})`)]],
    Labels: siteLabelChips(found.labels),
  });
}

/** A site's outage has no log of its own, so there each crash's is open. Elsewhere one that differs is folded. */
function crashTable({ crashes, log: shownAbove }) {
  const folded = (log) => h("details", h("summary", "Its last lines"), logLines(log));
  const lines = ({ log, no_log: whyNone }) => !whyNone && log !== shownAbove && (shownAbove ? folded : logLines)(log);
  return table(crashes, (crash) => crash.id, {
    "Pod.name": (crash) => [podLink({ ...crash, name: crash.pod }), note(crash.container)],
    "When.tight": (crash) => [timestamp(crash.happened_at), crash.offline && note("recorded offline")],
    "Exit code.figure": (crash) => crash.exit_code !== null && String(crash.exit_code),
    "Times.figure": (crash) => crashes.some(({ times }) => times > 1) && number(crash.times),
    "Reason.remark": (crash) => crash.reason,
    "Image.remark": (crash) => code(crash.image),
    "Last lines.cause": lines,
  });
}

function logCard({ log, no_log: whyNone, crashes }) {
  if (log) return card("Last lines", null, logLines(log));
  return crashes.length > 0 && whyNone && card("Last lines", null, empty(`No log: ${whyNone}.`));
}

async function othersCard({ id, node, started_at: started, ended_at: until }) {
  const since = new Date(Math.max(0, Date.parse(started) - SAME_TIME_MS)).toISOString();
  const page = await get("incidents", { node, since, until, limit: OTHERS + 1 });
  const others = page.items.filter((each) => each.id !== id);
  const all = link(to("incidents", { node, state: "all", node_selector: null }), "See all");
  return others.length > 0 && card("Other incidents at this site", all, incidentTable(others));
}

/** The message that the store fails is sent before its incident can be stored. */
function notStoredYet(error) {
  if (!cloudProblems().store) throw error;
  throw new ApiError(503, "The store fails, as said above. An incident that began since then appears when it is back.");
}

export async function incident({ id }) {
  const found = await get("incident", { id }).catch(onStatus(404, notStoredYet));
  const { cause, crashes, ended_at: ended } = found;
  const remark = caveat(found);
  return [
    heading(
      [link(to("incidents", { state: ended && "ended" }), "Incidents")],
      incidentTitle(found),
      incidentBadge(found),
      badge(incidentTone(found), ended ? "Ended" : "Open"),
      note(`Incident ${found.id}`),
    ),
    (cause || remark) && notice(incidentTone(found), "Cause:", cause ?? "not known", remark && note(remark)),
    logCard(found),
    incidentFacts(found),
    crashes.length > 0 && card("Crashes", null, crashTable(found)),
    found.node && (await othersCard(found)),
  ];
}
