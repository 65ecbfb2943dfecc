// How an incident reads in a list: what and where, its cause, since when, whether anyone was notified, and its last lines.
import { h } from "../base/dom.js";
import { age, dateTime, elapsed, timestamp } from "../base/format.js";
import { incidentBadge, incidentTone } from "./health.js";
import { claim, incidentLink, note, steady, table } from "./widgets.js";

const LINES_IN_A_LIST = 3;

export function incidentTitle({ node, workload }) {
  if (!node) return workload ? `The cloud's ${workload}` : "The cloud";
  return workload ? `${workload} at ${node}` : node;
}

export const length = (incident) => elapsed({ since: incident.started_at, until: incident.ended_at });

/** `mutedBy` is "incident 7", "silence 3" or "rule closed". */
function muter(mutedBy) {
  const [kind, id] = mutedBy.split(" ");
  if (kind === "incident") return incidentLink({ id }, mutedBy);
  return mutedBy === "rule closed" ? "closed hours" : mutedBy;
}

/** An incident can be notified first and muted later, so it may have both. */
export function toldText({ notified_at: told, muted_by: mutedBy, ended_at: ended }) {
  if (!told && !mutedBy) return ended ? "Nobody was notified" : "Nobody has been notified";
  return [told && ["Notified ", timestamp(told)], told && mutedBy && " · ", mutedBy && ["Muted by ", muter(mutedBy)]];
}

/** How the cloud knows of it, where that is not the usual way. */
export function caveat({ offline, stale, workload, ended_at: ended }) {
  if (offline) return "Recorded offline, and delivered when the site was back";
  return stale && workload && !ended && "Its site's reports are stale, so this may have changed";
}

function entry(incident) {
  const { id, cause, log, ended_at: ended } = incident;
  const lines = log?.trimEnd().split("\n").slice(-LINES_IN_A_LIST).join("\n");
  const remarks = [
    note("Since ", timestamp(incident.started_at)),
    ended && note("Ended ", timestamp(ended)),
    note(toldText(incident)),
    caveat(incident) && note(caveat(incident)),
  ];
  return h(
    `li.incident.${incidentTone(incident)}`,
    { "data-key": id },
    h(
      "header",
      h("h3", incidentLink(incident, incidentTitle(incident))),
      incidentBadge(incident),
      h("span.length", ended ? `lasted ${length(incident)}` : ["for ", age(incident.started_at)]),
    ),
    cause && h("p", { "data-key": "cause" }, cause),
    lines && h("pre", { title: "Last lines" }, lines),
    h("footer", remarks),
  );
}

export const incidentList = (incidents) => steady("ol.incidents", incidents.map(entry));
export const noIncident = () => claim("No incident is open.", "No incident was open when the cloud last knew.");

/** The short form, for a page that has other things to show. */
export function incidentTable(incidents, { nodes = true } = {}) {
  const title = (each) => (!nodes && each.workload) || incidentTitle(each);
  return table(incidents, (each) => each.id, {
    "Incident.name": (each) => [incidentLink(each, title(each)), each.namespace && note(each.namespace)],
    "Kind.state": incidentBadge,
    "For.tight": (each) => [length(each), note(dateTime(each.started_at))],
    "Ended.tight": (each) => each.ended_at && timestamp(each.ended_at),
    "Notification.remark": toldText,
    "Why.cause": (each) => each.cause,
  });
}
