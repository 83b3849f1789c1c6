// Times and durations as text.

/** What weights count in place of nanoseconds, as in `cycles`. */
let event = '';

/** @param {string} name */
export function weighBy(name) {
  event = name;
}

/** @param {number} ns */
export function duration(ns) {
  if (event) return `${Math.round(ns).toLocaleString()} ${event}`;
  const [size, unit] = ns >= 1e9 ? [1e9, 's'] : ns >= 1e6 ? [1e6, 'ms'] : [1e3, 'µs'];
  return ns === 0 ? '0' : `${Number((ns / size).toPrecision(3))} ${unit}`;
}

/** @param {number} ns */
export function change(ns) {
  return `${ns < 0 ? '−' : '+'}${duration(Math.abs(ns))}`;
}

/**
 * In the browser's time zone, as in 2030-01-31T03:12:07.250.
 * @param {number} ms
 */
export function localTime(ms) {
  return new Date(ms - new Date(ms).getTimezoneOffset() * 60_000).toISOString().slice(0, -1);
}

/** @param {number} ms */
export function clock(ms) {
  return localTime(ms).slice(11);
}
