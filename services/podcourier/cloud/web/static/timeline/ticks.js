// Round times along an axis, in the viewer's time zone.
const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const STEPS = [
  ...[1, 5, 15, 30].flatMap((each) => [each * SECOND, each * MINUTE]),
  ...[2 * MINUTE, 10 * MINUTE],
  ...[1, 2, 3, 6, 12].map((each) => each * HOUR),
].sort((a, b) => a - b);

/**
 * A day can have 23 or 25 hours, so steps of over an hour are counted on the wall clock. Shorter ones are counted in
 * real time: the hour that is repeated then has its ticks twice, and the one that is skipped has none.
 */
function* roundTimes(from, until, most) {
  const least = (until - from) / most;
  const step = STEPS.find((each) => each >= least) ?? Math.ceil(least / DAY) * DAY;
  const start = new Date(from);
  const sinceMidnight = start.getHours() * HOUR + start.getMinutes() * MINUTE + start.getSeconds() * SECOND;
  const midnight = from - start.getMilliseconds() - sinceMidnight;
  const onWallClock = (offset) => new Date(start.getFullYear(), start.getMonth(), start.getDate(), 0, 0, 0, offset);
  for (let offset = step * Math.floor(sinceMidnight / step); ; offset += step) {
    const time = step > HOUR ? onWallClock(offset) : new Date(midnight + offset);
    if (time >= until) return;
    if (time >= from) yield { time, hasSeconds: step < MINUTE };
  }
}

/** At most about `most` ticks. One at midnight gives the date. */
export function ticks(from, until, most) {
  return [...roundTimes(from, until, most)].map(({ time, hasSeconds }) => {
    const isMidnight = time.getHours() + time.getMinutes() + time.getSeconds() === 0;
    const clock = { hour: "2-digit", minute: "2-digit", second: hasSeconds ? "2-digit" : undefined, hourCycle: "h23" };
    const text = time.toLocaleString(undefined, isMidnight ? { month: "short", day: "numeric" } : clock);
    return { time: time.getTime(), text, isMidnight };
  });
}
