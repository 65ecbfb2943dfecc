// The client of the JSON API. It also keeps the token and the offset to the cloud's clock.
import { queryString } from "./routes.js";

const TOKEN = "podcourier.token";
const TIMEOUT_MS = 25_000;
const STATUS_TIMEOUT_MS = 8_000;

export class ApiError extends Error {
  /** `status` is 0 when no answer came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => localStorage.getItem(TOKEN),
  set: (value) => localStorage.setItem(TOKEN, value),
  forget: () => localStorage.removeItem(TOKEN),
};

async function request(name, parameters = {}, timeout = TIMEOUT_MS) {
  // fetch throws on characters that a header cannot hold. No valid token has any, so replace them.
  const bearer = token.get()?.replace(/[^!-~]/g, "?");
  const headers = bearer ? { Authorization: `Bearer ${bearer}` } : {};
  let response, answer;
  try {
    const signal = AbortSignal.timeout(timeout);
    response = await fetch(`api/v1/${name}${queryString(parameters)}`, { headers, signal });
    answer = await response.json();
  } catch {
    throw new ApiError(response?.status === 401 ? 401 : 0, "The cloud does not answer.");
  }
  if (!response.ok) throw new ApiError(response.status, answer.error);
  return answer;
}

let oldestAnswerAt = Infinity;

export async function get(name, parameters) {
  const answer = await request(name, parameters);
  oldestAnswerAt = Math.min(oldestAnswerAt, Date.parse(answer.as_of));
  return answer;
}

/** The cloud caches slow queries. Returns the age of the oldest answer received since the last call. */
export function takeOldestAnswerAge() {
  const age = now() - oldestAnswerAt;
  oldestAnswerAt = Infinity;
  return age;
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
  const cloud = await request("cloud", {}, STATUS_TIMEOUT_MS);
  clockOffset = Date.parse(cloud.now) - Date.now();
  return cloud;
}

const backgroundAnswers = new Map();

/** Refreshes a slow query without waiting for it. Returns its last answer, or null before the first. */
export function getInBackground(name, parameters) {
  const key = name + queryString(parameters);
  const cached = backgroundAnswers.get(key) ?? { answer: null, pending: false };
  backgroundAnswers.set(key, cached);
  if (!cached.pending) {
    cached.pending = true;
    request(name, parameters)
      .then((answer) => {
        const isFirst = cached.answer === null;
        cached.answer = answer;
        if (isFirst) dispatchEvent(new Event("background-answer"));
      })
      .catch(() => (cached.answer = null))
      .finally(() => (cached.pending = false));
  }
  return cached.answer;
}
