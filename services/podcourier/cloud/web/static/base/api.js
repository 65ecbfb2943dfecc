// The client of the JSON API. It also keeps the token and the offset to the cloud's clock.
import { queryString } from "./routes.js";

const TOKEN = "podcourier.token";
const TIMEOUT_MS = 25_000;
const STATUS_TIMEOUT_MS = 8_000;
const UNUSED_MS = 60_000;

export class ApiError extends Error {
  /** `status` is 0 when no answer came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get isOutage() {
    return this.status === 0 || this.status >= 500;
  }
}

export const token = {
  get: () => localStorage.getItem(TOKEN),
  set: (value) => localStorage.setItem(TOKEN, value),
  forget: () => localStorage.removeItem(TOKEN),
};

/** In an address, a list's place is one parameter: a number of rows to skip, `after:CURSOR` or `before:CURSOR`. */
function withCursor({ offset, ...others }) {
  const [, side, cursor] = String(offset).match(/^(after|before):(.*)$/) ?? [];
  return side ? { ...others, [side]: cursor } : { ...others, offset };
}

async function request(name, parameters = {}, { timeout = TIMEOUT_MS, read = "json" } = {}) {
  // fetch throws on characters that a header cannot hold. No valid token has any, so replace them.
  const bearer = token.get()?.replace(/[^!-~]/g, "?");
  const headers = bearer ? { Authorization: `Bearer ${bearer}` } : {};
  let response, answer;
  try {
    const signal = AbortSignal.timeout(timeout);
    response = await fetch(`api/v1/${name}${queryString(withCursor(parameters))}`, { headers, signal });
    answer = await response[response.ok ? read : "json"]();
  } catch {
    throw new ApiError(response?.status === 401 ? 401 : 0, "The cloud does not answer.");
  }
  if (!response.ok) throw new ApiError(response.status, answer.error);
  return answer;
}

let freshness = { readAt: Infinity, isCurrent: true };

export async function get(name, parameters) {
  const answer = await request(name, parameters);
  freshness.readAt = Math.min(freshness.readAt, Date.parse(answer.as_of));
  freshness.isCurrent &&= answer.current;
  return answer;
}

/** Of the answers since the last call: when the oldest was read from the store, and whether all were current. */
export function takeFreshness() {
  const taken = freshness;
  freshness = { readAt: Infinity, isCurrent: true };
  return taken;
}

/** Saves an answer as a file. A plain link could not send the token. */
export async function download(name, parameters, fileName) {
  const href = URL.createObjectURL(await request(name, parameters, { read: "blob" }));
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  URL.revokeObjectURL(href);
}

/** A `.catch` handler that turns an error with this HTTP status into `fallback(error)`. */
export const onStatus = (status, fallback) => (error) => {
  if (error.status !== status) throw error;
  return fallback(error);
};

let clockOffset = 0;

/** Ages are counted on the cloud's clock, since this machine's may be wrong too. */
export const now = () => Date.now() + clockOffset;

export async function getCloudStatus() {
  const cloud = await request("cloud", {}, { timeout: STATUS_TIMEOUT_MS });
  clockOffset = Date.parse(cloud.now) - Date.now();
  return cloud;
}

const backgroundAnswers = new Map();

/**
 * Refreshes a slow query without waiting for it. Returns its last answer, null before the first, or after a failure
 * an empty list with an `error`. An answer that no page has used for a minute is dropped, as it would look current.
 */
export function getInBackground(name, parameters = {}) {
  const key = name + queryString(parameters);
  const cached = backgroundAnswers.get(key) ?? { answer: null, pending: false };
  backgroundAnswers.set(key, Object.assign(cached, { usedAt: Date.now() }));
  for (const [other, { usedAt }] of backgroundAnswers) {
    if (Date.now() - usedAt > UNUSED_MS) backgroundAnswers.delete(other);
  }
  if (!cached.pending) {
    cached.pending = true;
    request(name, parameters)
      .catch(({ message }) => ({ error: message, items: [] }))
      .then((answer) => {
        const isNews = !cached.answer || Boolean(cached.answer.error) !== Boolean(answer.error);
        cached.answer = answer;
        if (isNews) dispatchEvent(new Event("background-answer"));
        cached.pending = false;
      });
  }
  return cached.answer;
}
