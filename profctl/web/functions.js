// The table of functions, and one function in detail. Names and source are only ever set as text.
import { change, duration, percent } from './format.js';
import { element, fillTable, go, state } from './page.js';

/**
 * @typedef {{amounts: [before: number, after: number], is_real: boolean}} Difference
 * @typedef {{name: string, kernel: boolean}} Named
 * @typedef {Named & {self: Difference, total: Difference}} Row
 * @typedef {Named & {total_ns: number}} Relative
 * @typedef {{line: number, self_ns: number, total_ns: number, source: string}} Line
 * @typedef {Named & {bare_name: string, self_ns: number, total_ns: number, callers: Relative[], callees: Relative[],
 *   files: {path: string, note: string | null, lines: Line[]}[]}} Detail
 */

const ROWS_SHOWN = 40;

/** @param {Named} named */
export const isChosen = ({ name, kernel }) => name === state().get('function') && kernel === state().has('kernel');

/** @param {Named} named */
const choose = ({ name, kernel }) => go({ function: name, kernel, search: null });

/** @param {Difference} difference */
const growth = ({ amounts: [before, after] }) => after - before;

/**
 * A tilde marks what may be sampling noise.
 * @param {Difference} difference
 */
export const signed = (difference) => `${difference.is_real || growth(difference) === 0 ? '' : '~'}${change(growth(difference))}`;

/**
 * @param {Row[]} rows
 * @param {number} whole_ns
 * @param {boolean} isComparison
 */
export function showRows(rows, whole_ns, isComparison) {
  const order = state().get('sort') === 'total' ? 'total' : 'self';
  for (const column of ['self', 'total']) element(`by-${column}`).ariaPressed = String(column === order);
  const largest = [...rows].sort((a, b) => Math.abs(growth(b[order])) - Math.abs(growth(a[order]))).slice(0, ROWS_SHOWN);
  // What has grown comes first, then what has shrunk, and then the noise.
  const rank = (/** @type {Row} */ row) => (isComparison && row[order].is_real ? 1 + Number(growth(row[order]) > 0) : 0);
  const cell = (/** @type {Difference} */ difference) => (isComparison ? signed(difference) : percent(difference.amounts[1], whole_ns));
  fillTable('rows', largest.sort((a, b) => rank(b) - rank(a)), (row) => ({
    cells: [cell(row.self), cell(row.total), row.name],
    className: `${row.kernel ? 'kernel' : ''} ${['', 'shrunk', 'grown'][rank(row)]}`,
    isChosen: isChosen(row),
  }), choose);
}

/** @param {Detail} detail */
export function showDetail({ name, bare_name, self_ns, total_ns, callers, callees, files }) {
  element('function-name').textContent = `${name}: ${duration(self_ns)} in itself, ${duration(total_ns)} with its callees`;
  const pattern = `^${bare_name.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')}($|[.( ])`;
  element('focus-on').onclick = () => go({ focus: pattern, zoom: null });
  element('ignore-it').onclick = () => go({ ignore: [state().get('ignore'), pattern].filter(Boolean).join('|'), function: null, kernel: null, zoom: null });
  for (const [id, relatives] of Object.entries({ callers, callees })) {
    fillTable(id, relatives, (relative) => ({ cells: [percent(relative.total_ns, total_ns), relative.name], className: relative.kernel ? 'kernel' : '' }), choose);
  }
  const amount = (/** @type {number} */ ns) => (ns ? duration(ns) : '');
  const lines = files.flatMap(({ path, note, lines }) => [
    { cells: ['', '', '', [path, note].filter(Boolean).join(': ')], className: 'file' },
    ...lines.filter(({ line }) => line).map((line) => ({
      cells: [amount(line.self_ns), amount(line.total_ns), line.line, line.source],
      className: 5 * line.total_ns > total_ns ? 'hot' : '',
    })),
  ]);
  fillTable('lines', lines, (line) => line);
}
