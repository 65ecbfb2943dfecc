// Numbers and times as text.
import { now } from "./api.js";
import { h } from "./dom.js";

const UNITS = [["y", 31_536_000], ["d", 86_400], ["h", 3600], ["m", 60], ["s", 1]];
const DAY_AND_TIME = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun, plural = `${noun}s`) => `${number(value)} ${value === 1 ? noun : plural}`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** 45s, 12m, 3h 5m, 2d 4h. */
export function duration(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  const index = UNITS.findIndex(([, size]) => seconds >= size);
  if (index < 0) return "0s";
  const [[unit, size], [smallUnit, smallSize] = []] = UNITS.slice(index);
  const rest = size >= 3600 ? Math.floor((seconds % size) / smallSize) : 0;
  return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${smallUnit}` : ""}`;
}

/** The length of an interval, up to now if it has not ended. */
export const elapsed = ({ since, until }) => duration((until ? Date.parse(until) : now()) - Date.parse(since));

export function dateTime(time, options = {}) {
  const date = new Date(time);
  const year = date.getFullYear() === new Date(now()).getFullYear() ? undefined : "numeric";
  return date.toLocaleString(undefined, { ...DAY_AND_TIME, year, ...options });
}

function timeElement(time, text) {
  const title = dateTime(time, { year: "numeric", second: "2-digit", timeZoneName: "short" });
  return h("time", { datetime: time, title }, text);
}

export const timestamp = (time) => timeElement(time, dateTime(time, { second: "2-digit" }));
export const age = (time) => timeElement(time, elapsed({ since: time }));
export const ago = (time) => (time ? timeElement(time, `${elapsed({ since: time })} ago`) : "never");
