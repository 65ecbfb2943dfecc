// The JSON API, the token, and the cloud's clock.
import { queryString } from "./routes.js";

const TOKEN = "podcourier.token";
const PATIENCE_MS = 25_000;
const QUICK_PATIENCE_MS = 8_000;

export class Refusal extends Error {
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

async function ask(name, parameters = {}, patience = PATIENCE_MS) {
  // A header cannot hold all that can be typed, and no token holds such characters.
  const bearer = token.get()?.replace(/[^!-~]/g, "?");
  const headers = bearer ? { Authorization: `Bearer ${bearer}` } : {};
  let response, answer;
  try {
    const signal = AbortSignal.timeout(patience);
    response = await fetch(`api/v1/${name}${queryString(parameters)}`, { headers, signal });
    answer = await response.json();
  } catch {
    throw new Refusal(response?.status === 401 ? 401 : 0, "The cloud does not answer.");
  }
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return answer;
}

let oldestRead = Infinity;

export async function get(name, parameters) {
  const answer = await ask(name, parameters);
  oldestRead = Math.min(oldestRead, Date.parse(answer.as_of));
  return answer;
}

/** The cloud keeps a slow answer for a while. This is the age of the oldest since the last call. */
export function takeAnswersAge() {
  const age = now() - oldestRead;
  oldestRead = Infinity;
  return age;
}

/** For `.catch`: what is not there, or cannot be read, becomes `fallback`. */
export const onStatus = (status, fallback) => (error) => {
  if (error.status !== status) throw error;
  return fallback(error);
};

let clockLead = 0;

/** Ages are counted on the cloud's clock, since this machine's may be wrong too. */
export const now = () => Date.now() + clockLead;

export async function askCloud() {
  const cloud = await ask("cloud", {}, QUICK_PATIENCE_MS);
  clockLead = Date.parse(cloud.now) - Date.now();
  return cloud;
}

const lateAnswers = new Map();

/** For a slow part, which the page must not wait for: its last answer, or null before the first. */
export function getLate(name, parameters) {
  const key = name + queryString(parameters);
  const late = lateAnswers.get(key) ?? { answer: null, asking: false };
  lateAnswers.set(key, late);
  if (!late.asking) {
    late.asking = true;
    ask(name, parameters)
      .then((answer) => {
        const isFirst = late.answer === null;
        late.answer = answer;
        if (isFirst) dispatchEvent(new Event("late-answer"));
      })
      .catch(() => (late.answer = null))
      .finally(() => (late.asking = false));
  }
  return late.answer;
}
