// The lists of OOM kills and of the processes that grew.
import { bytes, clock } from './format.js';
import { element, fillTable } from './page.js';

/**
 * @typedef {{pid: number, process: string, unit: string, peak_bytes: number}} Process
 * @typedef {Process & {from: number, until: number}} Kill
 * @typedef {Process & {growth_bytes: number, last_bytes: number, grew_most_at: string | null}} Growth
 */

/** @param {Process} named */
const nameOf = ({ process, pid, unit }) => `${process} (${pid})${unit && ` in ${unit}`}`;

/** @param {Kill} kill */
export const describeKill = (kill) => `The OOM killer ended ${nameOf(kill)} at ${clock(kill.until)}, with ${bytes(kill.peak_bytes)}`;

/** @type {(kills: Kill[], onChoose: (kill: Kill) => void) => void} */
export function showKills(kills, onChoose) {
  element('kills').hidden = kills.length === 0;
  fillTable('kill-rows', kills, (kill) => ({ cells: [clock(kill.until), bytes(kill.peak_bytes), nameOf(kill)] }), onChoose);
}

/** @type {(rows: Growth[], onChoose: (row: Growth) => void) => void} */
export function showGrowth(rows, onChoose) {
  const pid = rows.length === 1 ? rows[0].pid : 'PID';
  element('growth-advice').textContent = rows.length === 0 ? 'No process that was chosen had 4 MiB or more in this range.' : `To see where a process allocates: sudo profctl record --memory --pid ${pid}`;
  fillTable('growth-rows', rows, (row) => ({
    cells: [`${row.growth_bytes < 0 ? '−' : '+'}${bytes(Math.abs(row.growth_bytes))}`, bytes(row.last_bytes), bytes(row.peak_bytes), row.grew_most_at && clock(Date.parse(row.grew_most_at)), nameOf(row)],
  }), onChoose);
}
