// The page: it asks for what the address says, and hands each answer to its view.
import { NO_RANGES, chooseTarget, listTargets, listen, on, showControls } from './controls.js';
import { drawFlame } from './flame.js';
import { clock, formatFor, percent } from './format.js';
import { isChosen, showDetail, showRows, signed } from './functions.js';
import { Heatmap } from './heatmap.js';
import { showGrowth, showKills } from './memory.js';
import { Overview } from './overview.js';
import { element, go, range, showsResident, spelled, state } from './page.js';
import { Panel, address, download } from './server.js';
import { keyOf, showEvents } from './stalls.js';

/**
 * @typedef {import('./page.js').Range} Range
 * @typedef {{is_file: boolean, range: Range | null, counts_from_boot: boolean, event: string, kind: string, kinds: string[]}} Extent
 * @typedef {{targets: (import('./overview.js').Target & {ns: number})[], overview: import('./overview.js').Slices | null,
 *   heatmap: import('./heatmap.js').Cells | null, growth?: import('./memory.js').Growth[]}} Timeline
 * @typedef {{empty?: string, summary: string, lost: number, notes: string[], change: import('./functions.js').Difference | null,
 *   nodes: import('./flame.js').Entry[], rows: import('./functions.js').Row[]}} Profile
 */

const LONG_MS = 3_600_000;
/** @type {Profile} */
const NO_PROFILE = { summary: 'No samples', lost: 0, notes: [], change: null, nodes: [['all', false, 0, 0, 0]], rows: [] };

/**
 * The time that the overview spans. Data with no times has none.
 * @returns {Range | null}
 */
const period = () => range('view') ?? extent.answer?.range ?? null;

/** @param {import('./marks.js').Mark} mark */
function onMark(mark) {
  if ('peak_bytes' in mark) return go({ kind: 'resident', pid: mark.pid, unit: null, pod: null, comm: null, ...NO_RANGES });
  // The cause of a stall may be in any process, and that of a slow call is in its own.
  const target = 'why' in mark ? {} : { pid: mark.pid };
  go({ event: keyOf(mark), range: spelled([mark.from, mark.until]), zoom: null, ...target });
}

/** @type {(chosen: Range, isBefore: boolean) => void} */
function onOverviewRange(chosen, isBefore) {
  // The drag has painted its range, even if the view stays the same.
  charted = [];
  go(isBefore ? { before: spelled(chosen) } : { ...NO_RANGES, before: state().get('before'), view: spelled(chosen) });
}

const overview = new Overview({ onMark, onRange: onOverviewRange });
const heatmap = new Heatmap({ onMark, onRange: (chosen, isBefore) => go({ [isBefore ? 'before' : 'range']: spelled(chosen), zoom: null, event: null }) });

/**
 * What the charts were last painted from. Most clicks change none of it, and painting is slow.
 * @type {unknown[]}
 */
let charted = [];

function showMarks() {
  const sources = [timeline.answer, events.answer, state().get('range'), state().get('before')];
  if (!timeline.answer || sources.every((source, index) => source === charted[index])) return;
  charted = sources;
  const { stalls = [], calls = [], kills = [] } = events.answer ?? {};
  for (const chart of [overview, heatmap]) chart.view.show([...stalls, ...calls, ...kills], [range('range'), range('before')]);
}

/** @param {Timeline} timeline */
function showTimeline(timeline) {
  if (timeline === charted[0]) return showMarks();
  listTargets(timeline.targets);
  element('timeline').hidden = !timeline.overview;
  element('heatmap').hidden = !timeline.heatmap;
  if (timeline.overview) overview.set(timeline.overview, chooseTarget);
  if (timeline.growth) showGrowth(timeline.growth, ({ pid }) => chooseTarget({ name: '', key: 'pid', value: String(pid) }));
  if (timeline.heatmap) heatmap.cells = timeline.heatmap;
  showMarks();
}

/** @param {Profile} answer */
function showProfile(answer) {
  const { empty, summary, lost, notes, change, nodes, rows } = { ...NO_PROFILE, ...answer };
  const [chosen, before] = [range('range') ?? range('view'), range('before')].map((found) => found?.map(clock).join(' to '));
  const comparison = change && `${signed(change)} against ${before}${change.is_real ? '' : ', which is within sampling noise'}`;
  element('summary').textContent = [chosen, summary, comparison, lost && `${lost} lost`].filter(Boolean).join(' · ');
  const text = [empty, ...notes].filter(Boolean).join('\n');
  Object.assign(element('notes'), { textContent: text, hidden: !text });

  const search = state().get('search')?.toLowerCase();
  const isFound = (/** @type {{name: string}} */ node) => node.name.toLowerCase().includes(search ?? '');
  const [name, isComparison] = [state().get('function'), Boolean(change)];
  const isMarked = name ? (/** @type {import('./flame.js').Node} */ node) => node.name === name && isChosen(node) : search ? isFound : null;
  drawFlame(nodes, { zoom: state().get('zoom')?.split('\n') ?? [], isMarked, isComparison }, (path) => go({ zoom: path.join('\n') }));
  showRows(rows, nodes[0][3], isComparison);
  showShare();
}

function showShare() {
  const [whole, part] = [profile.answer?.nodes?.[0][3], detail.answer?.total_ns ?? found.answer?.ns];
  element('matched').textContent = whole && part !== undefined ? `${percent(part, whole)} matches` : '';
}

/** @type {Panel<Extent>} */
const extent = new Panel('period', (answer) => {
  formatFor(answer);
  for (const option of element('kind').querySelectorAll('option')) option.hidden = !answer.kinds.includes(option.value);
  if (state().has('kind')) refresh();
  else go({ kind: answer.kind || 'cpu' }, false);
});
const timeline = new Panel('timeline', showTimeline);
const profile = new Panel('profile', showProfile);
/** @type {Panel<import('./stalls.js').Events>} */
const events = new Panel('events', (answer) => {
  showEvents(answer, onMark);
  showKills(answer.kills, onMark);
  showMarks();
});
/** @type {Panel<import('./functions.js').Detail>} */
const detail = new Panel('function', (answer) => {
  showDetail(answer);
  showShare();
});
/** @type {Panel<{ns: number}>} */
const found = new Panel('matched', showShare);

/** @type {(range: Range | null, prefix?: string) => import('./page.js').Parameters} */
const times = (range, prefix = '') => ({ [`${prefix}from`]: range?.[0], [`${prefix}until`]: range?.[1] });

/** What chooses the stacks of the flame graph. A whole file needs no times, and may have none. */
function stacks() {
  const [focus, ignore, frames] = ['focus', 'ignore', 'frames'].map((key) => state().get(key));
  return { ...times(range('range') ?? (extent.answer?.is_file ? range('view') : period())), focus, ignore, frames };
}

function refresh() {
  if (!extent.answer) return;
  const view = state();
  const [name, search] = ['function', 'search'].map((key) => (showsResident() ? null : view.get(key)));
  showControls(period(), extent.answer.counts_from_boot);
  element('function').hidden = !name;
  timeline.update(address('timeline', { ...times(period()), by: view.get('by') }));
  // The stacks of a long time take seconds, and would hold up the overview, which is what one looks at first.
  const [from, until] = period() ?? [0, 0];
  const first = until - from > LONG_MS ? timeline.answered : undefined;
  const shape = { inverted: view.has('inverted'), threads: view.has('threads') };
  profile.update(showsResident() ? null : address('profile', { ...stacks(), ...times(range('before'), 'before_'), ...shape }), first);
  events.update(period() && address('events', { ...times(period()), kind: null }), first);
  detail.update(name && address('function', { ...stacks(), name, kernel: view.has('kernel') }), first);
  found.update(search && address('search', { ...stacks(), name: search }), first);
  showShare();
}

const askForExtent = () => extent.update(`api/extent?at=${Date.now()}`);

listen(period);
on('whole', 'click', () => {
  askForExtent();
  go({ view: null, ...NO_RANGES });
});
on('download', 'click', () => download(address('pprof', stacks()), 'profile.pb.gz'));
on('capture', 'click', () => download(address('capture', stacks()), 'profile.profcap'));
addEventListener('popstate', refresh);
addEventListener('resize', refresh);
askForExtent();
