// What the overview and the heat map share: a canvas whose strip at the top marks stalls, slow calls and OOM kills, and on which ranges are dragged.
import { clock, duration } from './format.js';
import { describeKill } from './memory.js';
import { element } from './page.js';

/**
 * @typedef {import('./stalls.js').Stall | import('./stalls.js').Call | import('./memory.js').Kill} Mark
 * @typedef {import('./page.js').Range} Range
 * @typedef {{onRange: (range: Range, isBefore: boolean) => void, onMark: (mark: Mark) => void}} Handlers
 */

export const LEFT = 52;
/** The strip of marks is above the plot, and the time axis below it. */
export const TOP = 18;
const BOTTOM = 20;
const REACH = 6;
/** Those of the chosen range, and of the one that it is compared with. */
export const RANGE_COLOURS = ['rgb(30 110 240 / 0.25)', 'rgb(20 160 110 / 0.25)'];

export class TimeCanvas {
  /** @type {(Range | null)[]} */
  ranges = [null, null];
  /** @type {Mark[]} */
  #marks = [];
  /** @type {{from: Range, which: number} | null} */
  #drag = null;
  #frame = 0;
  #chart;

  /**
   * @param {string} id
   * @param {Handlers} handlers
   * @param {{xOf: (time: number) => number, cellAt: (event: PointerEvent) => Range, describe: (cell: Range) => string,
   *   paint: (pen: CanvasRenderingContext2D) => void}} chart
   */
  constructor(id, { onRange, onMark }, chart) {
    const canvas = (this.canvas = /** @type {HTMLCanvasElement} */ (document.getElementById(id)));
    this.#chart = chart;
    canvas.addEventListener('pointerdown', (event) => {
      const mark = this.#markAt(event);
      if (mark) return onMark(mark);
      canvas.setPointerCapture(event.pointerId);
      this.#drag = { from: chart.cellAt(event), which: Number(event.shiftKey) };
      this.#stretch(event);
    });
    canvas.addEventListener('pointermove', (event) => {
      this.#stretch(event);
      const mark = this.#markAt(event);
      element('pointer').textContent = mark ? describe(mark) : chart.describe(chart.cellAt(event));
    });
    canvas.addEventListener('pointerup', () => {
      const drag = this.#drag;
      this.#drag = null;
      const range = drag && this.ranges[drag.which];
      if (range) onRange(range, drag.which === 1);
    });
    new ResizeObserver(() => this.#draw()).observe(canvas);
  }

  /**
   * @param {Mark[]} marks
   * @param {(Range | null)[]} ranges
   */
  show(marks, ranges) {
    this.#marks = marks;
    if (!this.#drag) this.ranges = [...ranges];
    // Several answers may come before the next frame.
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => this.#draw());
  }

  plotHeight() {
    return this.canvas.clientHeight - TOP - BOTTOM;
  }

  /**
   * A stall is a bar, and a call a triangle at its end.
   * @param {Mark} mark
   */
  #extentOf(mark) {
    const [from, until] = [mark.from, mark.until].map(this.#chart.xOf);
    return 'why' in mark ? [Math.max(LEFT, from), Math.max(until, from + REACH)] : [until, until];
  }

  /**
   * The nearest one, if the pointer is in the strip.
   * @param {PointerEvent} event
   */
  #markAt({ offsetX, offsetY }) {
    const distance = (/** @type {Mark} */ mark) => {
      const [left, right] = this.#extentOf(mark);
      return Math.max(left - offsetX, offsetX - right, 0);
    };
    const near = offsetY < TOP && !this.#drag ? this.#marks.filter((mark) => distance(mark) <= REACH) : [];
    return near.sort((a, b) => distance(a) - distance(b)).at(0);
  }

  /** @param {PointerEvent} event */
  #stretch(event) {
    if (!this.#drag) return;
    const ends = [...this.#drag.from, ...this.#chart.cellAt(event)];
    this.ranges[this.#drag.which] = [Math.min(...ends), Math.max(...ends)];
    this.#draw();
  }

  #draw() {
    const canvas = this.canvas;
    const pen = canvas.getContext('2d');
    if (!pen || canvas.clientWidth === 0) return;
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = '11px system-ui, sans-serif';
    this.#chart.paint(pen);
    pen.textAlign = 'center';
    for (const mark of this.#marks) {
      const [left, right] = this.#extentOf(mark);
      pen.fillStyle = 'why' in mark ? '#f0a63c' : 'peak_bytes' in mark ? '#d62728' : '#9b4dca';
      if ('why' in mark) pen.fillRect(left, 3, right - left, TOP - 7);
      else pen.fillText('peak_bytes' in mark ? '✖' : '▼', left, TOP - 5);
    }
  }

  /**
   * Marks a time in which nothing was recorded, so that it does not look idle.
   * @param {CanvasRenderingContext2D} pen
   * @param {number} left
   * @param {number} width
   */
  hatch(pen, left, width) {
    pen.fillStyle = 'rgb(128 128 128 / 0.35)';
    for (let y = TOP; y < TOP + this.plotHeight(); y += 5) pen.fillRect(left, y, width, 1);
  }
}

/** @param {Mark} mark */
function describe(mark) {
  if ('peak_bytes' in mark) return describeKill(mark);
  const length = duration(mark.duration_ns);
  return 'why' in mark ? `${mark.process} stalled for ${length}. ${mark.why}` : `${mark.function} took ${length} in ${mark.comm}, until ${clock(mark.until)}`;
}
