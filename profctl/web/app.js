// The page. All of its state is in the address's fragment, so a view can be bookmarked and gone back to.
import { drawFlame } from './flame.js';
import { change, clock, duration, localTime, weighBy } from './format.js';
import { Heatmap } from './heatmap.js';
import { keyOf, listStalls, tellStory } from './stalls.js';

/**
 * @typedef {{pid: number | null, name: string, ns: number}} Target
 * @typedef {import('./heatmap.js').Timeline & {is_file: boolean, event: string, problem: string, targets: Target[]}} Timeline
 * @typedef {{name: string, kernel: boolean, self: number[], total: number[]}} Row
 * @typedef {{summary: string, lost: number, advice: string[], nodes: import('./flame.js').Node[], rows: Row[]}} Profile
 * @typedef {import('./stalls.js').Stall} Stall
 * @typedef {{count: number, notes: string[], rows: Stall[]}} Stalls
 * @typedef {Record<string, string | number | boolean | null | undefined>} Parameters
 */

const DEFAULT_SPAN_SECONDS = 120;
const ROWS_SHOWN = 40;
const NO_RANGES = { range: null, before: null, zoom: null, stall: null };

const element = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
const state = () => new URLSearchParams(location.hash.slice(1));

/**
 * A value that is empty, false or null removes its key.
 * @param {URLSearchParams} into
 * @param {Parameters} changes
 */
function merged(into, changes) {
  for (const [key, value] of Object.entries(changes)) {
    if (value) into.set(key, String(value));
    else into.delete(key);
  }
  return into;
}

/** @param {Parameters} changes */
function go(changes, isNewStep = true) {
  history[isNewStep ? 'pushState' : 'replaceState'](null, '', `#${merged(state(), changes)}`);
  refresh();
}

/**
 * @param {string} key
 * @returns {import('./heatmap.js').Range | null}
 */
function range(key) {
  const [from, until] = (state().get(key) ?? '').split('-').map(Number);
  return until ? [from, until] : null;
}

/**
 * @param {string} route
 * @param {Parameters} parameters
 */
function address(route, parameters) {
  const view = state();
  return `api/${route}?${merged(new URLSearchParams(), { pid: view.get('pid'), unit: view.get('unit'), kind: view.get('kind'), ...parameters })}`;
}

/** @param {string} url */
async function ask(url) {
  const response = await fetch(url, { headers: { Authorization: `Bearer ${state().get('token')}` } });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/**
 * Asks again only when the question has changed, or was not answered.
 * @template T
 * @returns {(url: string) => Promise<T>}
 */
function remembering() {
  /** @type {{url: string, answer: Promise<T>} | undefined} */
  let last;
  return (url) => {
    if (last?.url === url) return last.answer;
    const asked = (last = { url, answer: ask(url).then((response) => response.json()) });
    asked.answer.catch(() => (last = last === asked ? undefined : last));
    return asked.answer;
  };
}

/** @type {(url: string) => Promise<Timeline>} */
const timelineAt = remembering();
/** @type {(url: string) => Promise<Profile>} */
const profileAt = remembering();
/** @type {(url: string) => Promise<Stalls>} */
const stallsAt = remembering();

/** @param {Stall} stall */
function chooseStall(stall) {
  go({ stall: keyOf(stall), range: `${Math.floor(stall.from)}-${Math.ceil(stall.until)}`, zoom: null });
}

const heatmap = new Heatmap(
  /** @type {HTMLCanvasElement} */ (document.getElementById('heatmap')),
  (chosen, isBefore) => go({ [isBefore ? 'before' : 'range']: chosen.join('-'), zoom: null, stall: null }),
  chooseStall,
  (text) => (element('pointer').textContent = text),
);

/** The time that the heat map spans. A file has no end in the address, and is shown whole. */
function period() {
  const until = Number(state().get('end'));
  return until ? { from: until - 1000 * Number(state().get('span') ?? DEFAULT_SPAN_SECONDS), until } : {};
}

function chosenTime() {
  const chosen = range('range');
  return chosen ? { from: chosen[0], until: chosen[1] } : period();
}

/** @param {Timeline} timeline */
function showControls(timeline) {
  const view = state();
  const options = timeline.targets.map(({ pid, name, ns }) => new Option(`${name}${pid ? ` (${pid})` : ''}, ${duration(ns)}`, pid ? `pid=${pid}` : `unit=${name}`));
  const chosen = ['pid', 'unit'].filter((key) => view.has(key)).map((key) => `${key}=${view.get(key)}`)[0] ?? '';
  if (chosen && !options.some((option) => option.value === chosen)) options.unshift(new Option(chosen, chosen));
  element('target').replaceChildren(new Option('Every process', ''), ...options);
  element('target').value = chosen;
  for (const key of ['kind', 'span', 'search']) element(key).value = view.get(key) ?? '';
  element('inverted').checked = view.has('inverted');
  element('period').hidden = timeline.is_file;
  element('end').value = localTime(Number(view.get('end'))).slice(0, 19);
  element('clear').hidden = !range('range') && !range('before');
}

/** @param {Profile} profile */
function showProfile(profile) {
  const view = state();
  const [chosen, before] = [range('range'), range('before')].map((found) => found?.map(clock).join(' to '));
  element('summary').textContent = [chosen, profile.summary, before && `against ${before}`, profile.lost && `${profile.lost} lost`].filter(Boolean).join(' · ');
  const settings = { zoom: view.get('zoom')?.split('\n') ?? [], search: view.get('search') ?? '', isComparison: Boolean(before) };
  const matched = drawFlame(element('flame'), profile.nodes, settings, (path) => go({ zoom: path.join('\n') }));
  element('matched').textContent = settings.search && `${(100 * matched).toFixed(1)}% matches`;

  const order = view.get('sort') === 'total' ? 'total' : 'self';
  for (const column of ['self', 'total']) element(`by-${column}`).ariaPressed = String(column === order);
  const size = (/** @type {Row} */ row) => Math.abs(row[order][1] - row[order][0]);
  const cell = (/** @type {number[]} */ [was, is]) => (before ? change(is - was) : `${((100 * is) / profile.nodes[0].ns).toFixed(1)}%`);
  const lines = [...profile.rows].sort((a, b) => size(b) - size(a)).slice(0, ROWS_SHOWN).map((row) => {
    const line = document.createElement('tr');
    for (const text of [cell(row.self), cell(row.total), row.name]) line.insertCell().textContent = text;
    Object.assign(line, { title: row.name, className: row.kernel ? 'kernel' : '', onclick: () => go({ search: row.name }) });
    return line;
  });
  element('rows').replaceChildren(...lines);
}

/** @param {Stalls} stalls */
function showStalls({ count, notes, rows }) {
  const chosen = rows.find((stall) => keyOf(stall) === state().get('stall'));
  element('stalls').hidden = count === 0 && notes.length === 0;
  element('stall-count').textContent = count === 0 ? 'No stall is listed' : count === 1 ? '1 stall' : `${count} stalls, the worst ${rows.length < count ? `${rows.length} ` : ''}first`;
  element('stall-notes').textContent = notes.join(' · ');
  listStalls(element('stall-rows'), rows, chosen, chooseStall);
  element('story').hidden = !chosen;
  if (chosen) tellStory(element('lanes'), element('stacks'), chosen);
}

/** @param {string} text */
function showProblem(text) {
  Object.assign(element('problem'), { textContent: text, hidden: !text });
}

async function refresh() {
  const asked = location.hash;
  try {
    const timeline = await timelineAt(address('timeline', period()));
    if (asked !== location.hash) return;
    if (!timeline.is_file && !state().has('end')) return go({ end: Date.now() }, false);
    weighBy(timeline.event);
    showControls(timeline);
    // The other views still work if the stalls cannot be listed.
    const stalls = await stallsAt(address('stalls', period())).catch((error) => ({ count: 0, notes: [error.message], rows: [] }));
    if (asked !== location.hash) return;
    heatmap.show(timeline, stalls.rows, [range('range'), range('before')]);
    showStalls(stalls);
    const [before_from, before_until] = range('before') ?? [];
    const profile = await profileAt(address('profile', { ...chosenTime(), before_from, before_until, inverted: state().has('inverted') }));
    if (asked !== location.hash) return;
    showProfile(profile);
    showProblem([timeline.problem, ...profile.advice].filter(Boolean).join('\n'));
  } catch (error) {
    showProblem(error instanceof Error ? error.message : String(error));
  }
}

async function download() {
  const file = await (await ask(address('pprof', chosenTime()))).blob();
  Object.assign(document.createElement('a'), { href: URL.createObjectURL(file), download: 'profile.pb.gz' }).click();
}

/** @type {(id: string, event: string, act: (control: HTMLInputElement) => void) => void} */
const on = (id, event, act) => element(id).addEventListener(event, () => act(element(id)));
on('target', 'change', ({ value }) => go({ pid: null, unit: null, zoom: null, [value.split('=')[0]]: value.slice(value.indexOf('=') + 1) }));
on('kind', 'change', ({ value }) => go({ kind: value, zoom: null }));
on('span', 'change', ({ value }) => go({ span: value }));
on('end', 'change', ({ value }) => value && go({ end: new Date(value).getTime(), ...NO_RANGES }));
on('now', 'click', () => go({ end: Date.now(), ...NO_RANGES }));
on('clear', 'click', () => go(NO_RANGES));
on('search', 'input', ({ value }) => go({ search: value }, false));
on('inverted', 'change', ({ checked }) => go({ inverted: checked, zoom: null }));
on('by-self', 'click', () => go({ sort: null }));
on('by-total', 'click', () => go({ sort: 'total' }));
on('download', 'click', () => download().catch((error) => showProblem(error.message)));
addEventListener('popstate', refresh);
addEventListener('resize', refresh);
refresh();
