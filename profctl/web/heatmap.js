// The heat map: a column for each second, with the offset in the second going up.
import { clock, tick } from './format.js';
import { LEFT, RANGE_COLOURS, TOP, TimeCanvas } from './marks.js';

/**
 * A second in which nothing was recorded has no column.
 * @typedef {{from: number, cell_ms: number, columns: (number[] | null)[]}} Cells
 * @typedef {import('./page.js').Range} Range
 */

const WIDEST_COLUMN = 40;
const LABEL_WIDTH = 110;

export class Heatmap {
  /** @type {Cells} */
  cells = { from: 0, cell_ms: 20, columns: [] };

  /** @param {import('./marks.js').Handlers} handlers */
  constructor(handlers) {
    this.view = new TimeCanvas('heatmap', handlers, {
      xOf: (time) => LEFT + ((time - this.cells.from) / 1000) * this.#columnWidth(),
      cellAt: (event) => this.#cellAt(event),
      describe: ([from]) => `${clock(from)}${this.cells.columns[Math.floor((from - this.cells.from) / 1000)] ? '' : ': nothing was recorded'}`,
      paint: (pen) => this.#paint(pen),
    });
  }

  /** @returns {number} */
  #columnWidth() {
    return Math.min(WIDEST_COLUMN, (this.view.canvas.clientWidth - LEFT) / this.cells.columns.length);
  }

  /**
   * The cell under the pointer, or the nearest one.
   * @param {PointerEvent} event
   * @returns {Range}
   */
  #cellAt(event) {
    const { from, cell_ms, columns } = this.cells;
    /** @type {(value: number, count: number) => number} */
    const index = (value, count) => Math.max(0, Math.min(count - 1, Math.floor(value)));
    const rows = 1000 / cell_ms;
    const row = index((1 - (event.offsetY - TOP) / this.view.plotHeight()) * rows, rows);
    const start = from + 1000 * index((event.offsetX - LEFT) / this.#columnWidth(), columns.length) + row * cell_ms;
    return [start, start + cell_ms];
  }

  /** @param {CanvasRenderingContext2D} pen */
  #paint(pen) {
    const { from, cell_ms, columns } = this.cells;
    const [width, height] = [this.#columnWidth(), this.view.plotHeight()];
    const yOf = (/** @type {number} */ offset) => TOP + height * (1 - offset / 1000);
    /** @type {(second: number, start: number, end: number) => [number, number, number, number]} */
    const box = (second, start, end) => [LEFT + second * width, yOf(end), width, yOf(start) - yOf(end)];

    const most = columns.reduce((/** @type {number} */ most, column) => Math.max(most, ...(column ?? [])), 1);
    columns.forEach((column, second) => {
      if (!column) return this.view.hatch(pen, LEFT + second * width, width);
      column.forEach((ns, row) => {
        [pen.fillStyle, pen.globalAlpha] = ns ? ['#d63a20', 0.1 + (0.9 * ns) / most] : ['#808080', 0.07];
        pen.fillRect(...box(second, row * cell_ms, (row + 1) * cell_ms));
      });
      pen.globalAlpha = 1;
    });
    this.view.ranges.forEach((range, which) => columns.forEach((_, second) => {
      const [start, end] = (range ?? [0, 0]).map((time) => Math.max(0, Math.min(1000, time - from - 1000 * second)));
      if (start === end) return;
      pen.fillStyle = RANGE_COLOURS[which];
      pen.strokeStyle = RANGE_COLOURS[which].replace('0.25', '1');
      pen.fillRect(...box(second, start, end));
      if (width > 6) pen.strokeRect(...box(second, start, end));
    }));

    pen.fillStyle = getComputedStyle(this.view.canvas).color;
    for (let second = 0; second < columns.length; second += Math.ceil(LABEL_WIDTH / width)) {
      pen.fillText(tick(from + 1000 * second, 1000), LEFT + second * width, yOf(0) + 14);
    }
    pen.textAlign = 'right';
    for (let offset = 0; offset <= 1000; offset += 500) pen.fillText(`${offset} ms`, LEFT - 5, yOf(offset) + 4);
  }
}
