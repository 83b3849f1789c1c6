// Times, durations and sizes as text.

/** What weights count in place of nanoseconds, as in `cycles`. */
let event = '';
/** perf's times mostly count from boot, and are then no time of day. */
let countsFromBoot = false;

/** @param {{event: string, counts_from_boot: boolean}} data */
export function formatFor(data) {
  [event, countsFromBoot] = [data.event, data.counts_from_boot];
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log2(count) / 10)));
  return `${Number((count / 1024 ** power).toPrecision(count / 1024 ** power < 1000 ? 3 : 4))} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

/** @param {number} ns */
export function duration(ns) {
  if (event === 'bytes') return bytes(ns);
  if (event) return `${Math.round(ns).toLocaleString()} ${event}`;
  const [size, unit] = ns >= 36e11 ? [36e11, 'h'] : ns >= 1e9 ? [1e9, 's'] : ns >= 1e6 ? [1e6, 'ms'] : [1e3, 'µs'];
  return ns === 0 ? '0' : `${Number((ns / size).toPrecision(3))} ${unit}`;
}

/** @param {number} ns */
export function change(ns) {
  return `${ns < 0 ? '−' : '+'}${duration(Math.abs(ns))}`;
}

/** @type {(part: number, whole: number) => string} */
export const percent = (part, whole) => `${((100 * part) / Math.max(whole, 1)).toFixed(1)}%`;

/**
 * How many CPUs were busy, or how many threads were waiting.
 * @type {(ns: number, during_ns: number) => string}
 */
export const load = (ns, during_ns) => (event ? `${duration((1e9 * ns) / during_ns)}/s` : `${Number((ns / during_ns).toPrecision(2))}`);

/**
 * In the browser's time zone, as in 2030-01-31T03:12:07.250.
 * @param {number} ms
 */
export function localTime(ms) {
  return new Date(ms - new Date(ms).getTimezoneOffset() * 60_000).toISOString().slice(0, -1);
}

/**
 * It has the day unless that is today.
 * @param {number} ms
 */
export function clock(ms) {
  if (countsFromBoot) return `${(ms / 1000).toFixed(3)}s`;
  const [day, time] = localTime(ms).split('T');
  return localTime(Date.now()).startsWith(day) ? time : `${day.slice(5)} ${time}`;
}

/** @type {(ms: number, step_ms: number) => string} */
export function tick(ms, step_ms) {
  return countsFromBoot || step_ms < 1000 ? clock(ms) : clock(ms).slice(0, step_ms < 60_000 ? -4 : -7);
}
