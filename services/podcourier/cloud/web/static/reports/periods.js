// The choice of a report's period: whole days of UTC, as `podcourier availability` takes dates.
import { now } from "../base/api.js";
import { h } from "../base/dom.js";
import { currentRoute, withParams } from "../base/routes.js";
import { spanTabs } from "../timeline/spans.js";

const DAY_MS = 86_400_000;
const DATE = /^\d{4}-\d\d-\d\d$/;
const DEFAULT_DAYS = 30;

const isoDate = (time) => new Date(time).toISOString().slice(0, 10);
const firstOfLast = (days) => isoDate(now() - (days - 1) * DAY_MS);

function firstOfMonth(monthsAgo) {
  const today = new Date(now());
  return isoDate(Date.UTC(today.getUTCFullYear(), today.getUTCMonth() - monthsAgo));
}

export function currentPeriod() {
  const { since = firstOfLast(DEFAULT_DAYS), until } = currentRoute().parameters;
  return { since, until };
}

/** The period's days. One of over `most` days is cut to those from `first` to `last`, which have figures. */
export function daysOfPeriod(first, last, most) {
  const { since, until } = currentPeriod();
  const asked = [Date.parse(since), Math.min(until ? Date.parse(until) - 1 : Infinity, now())];
  const isUsable = DATE.test(since) && (!until || DATE.test(until)) && asked[1] - asked[0] < most * DAY_MS;
  const [start, end] = isUsable ? asked : [Date.parse(first), Date.parse(last)];
  return Array.from({ length: Math.floor((end - start) / DAY_MS) + 1 }, (_, day) => isoDate(start + day * DAY_MS));
}

export function periodControls() {
  const choices = {
    "7 days": { since: firstOfLast(7) },
    [`${DEFAULT_DAYS} days`]: {},
    "This month": { since: firstOfMonth(0) },
    "Last month": { since: firstOfMonth(1), until: firstOfMonth(0) },
  };
  const field = (name, label) => {
    const value = DATE.exec(currentPeriod()[name])?.[0] ?? "";
    return h("label", label, h("input", { type: "date", name, value }));
  };
  return h(
    "form.filters.period",
    { "data-key": "period", "data-page": currentRoute().page, autocomplete: "off" },
    spanTabs(choices, (period) => withParams({ ...period, offset: null, crashes: null })),
    field("since", "From"),
    field("until", "Before"),
  );
}
