// The controls: they show the state in the address, and change it.
import { bytes, duration, localTime } from './format.js';
import { element, go, range, showsResident, spelled, state } from './page.js';

/**
 * @typedef {import('./page.js').Range} Range
 * @typedef {import('./overview.js').Target} Target
 */

export const NO_RANGES = { range: null, before: null, zoom: null, event: null };
const TARGET_KEYS = ['pid', 'unit', 'pod', 'comm'];
const ZOOM_OUT_FACTOR = 4;

/** @param {Target} target */
export function chooseTarget({ key, value }) {
  go({ pid: null, unit: null, pod: null, comm: null, zoom: null, event: null, ...(key && { [key]: value }) });
}

/** @param {(Target & {ns: number})[]} targets */
export function listTargets(targets) {
  const options = targets.map(({ key, value, name, ns }) => new Option(`${name}, ${(showsResident() ? bytes : duration)(ns)}`, `${key}=${value}`));
  const chosen = TARGET_KEYS.filter((key) => state().has(key)).map((key) => `${key}=${state().get(key)}`)[0] ?? '';
  if (chosen && !options.some((option) => option.value === chosen)) options.unshift(new Option(chosen, chosen));
  element('target').replaceChildren(new Option('Every process', ''), ...options);
  element('target').value = chosen;
}

/**
 * @param {Range | null} period Data with no times has none.
 * @param {boolean} countsFromBoot
 */
export function showControls(period, countsFromBoot) {
  /** @type {(id: string, value: string) => void} */
  const fill = (id, value) => {
    if (element(id).value !== value) element(id).value = value;
  };
  for (const key of ['kind', 'by', 'frames', 'search', 'focus', 'ignore']) fill(key, state().get(key) ?? '');
  for (const key of ['threads', 'inverted']) element(key).checked = state().has(key);
  element('period').hidden = element('capture').hidden = !period;
  period?.forEach((time, index) => {
    const input = Object.assign(element(['from', 'until'][index]), { type: countsFromBoot ? 'number' : 'datetime-local' });
    if (input !== document.activeElement) input.value = countsFromBoot ? String(time / 1000) : localTime(time);
  });
  element('profile').hidden = element('download').hidden = element('compare').hidden = showsResident();
  element('overview').classList.toggle('tall', showsResident());
  element('growth').hidden = !showsResident();
  element('clear').hidden = !range('range') && !range('before');
}

/** @type {(id: string, event: string, act: (control: HTMLInputElement) => void) => void} */
export const on = (id, event, act) => element(id).addEventListener(event, () => act(element(id)));

/** @param {() => Range | null} period */
export function listen(period) {
  on('target', 'change', ({ value }) => chooseTarget({ name: '', key: value.split('=')[0], value: value.slice(value.indexOf('=') + 1) }));
  for (const key of ['kind', 'by', 'frames', 'focus', 'ignore']) on(key, 'change', ({ value }) => go({ [key]: value, zoom: null }));
  for (const key of ['threads', 'inverted']) on(key, 'change', ({ checked }) => go({ [key]: checked, zoom: null }));
  on('search', 'input', ({ value }) => go({ search: value, function: null, kernel: null }, false));
  for (const id of ['from', 'until']) {
    on(id, 'change', () => {
      const [from, until] = [element('from'), element('until')].map(({ type, value }) => (type === 'number' ? 1000 * Number(value) : new Date(value).getTime()));
      if (from < until) go({ view: spelled([from, until]), ...NO_RANGES }, false);
    });
  }
  on('zoom-out', 'click', () => {
    const [from, until] = period() ?? [0, 0];
    const more = ((until - from) * (ZOOM_OUT_FACTOR - 1)) / 2;
    go({ view: spelled([from - more, Math.min(until + more, Math.max(until, Date.now()))]), zoom: null });
  });
  on('compare', 'click', () => {
    const [from, until] = range('range') ?? period() ?? [0, 0];
    go({ before: spelled([from - (until - from), from]) });
  });
  on('clear', 'click', () => go(NO_RANGES));
  on('close', 'click', () => go({ function: null, kernel: null }));
  on('by-self', 'click', () => go({ sort: null }));
  on('by-total', 'click', () => go({ sort: 'total' }));
}
