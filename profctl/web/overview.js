// The overview: the time of the busiest processes or units, stacked, over any range.
import { bytes, clock, load, tick } from './format.js';
import { LEFT, RANGE_COLOURS, TOP, TimeCanvas } from './marks.js';
import { element, refill, showsResident } from './page.js';

/**
 * What has no key cannot be chosen.
 * @typedef {{name: string, key?: string, value?: string}} Target
 * @typedef {{from: number, slice_ms: number, covered: number[], series: (Target & {values: number[]})[]}} Slices
 * @typedef {import('./page.js').Range} Range
 */

const COLOURS = ['#3b7dd8', '#e0772b', '#3aa06b', '#c9475a', '#8a67c4', '#b79a2c', '#2fa3b5', '#d16fb0', '#9a9da5'];
const LABEL_WIDTH = 130;
/** The labels of the time axis are one of these apart, in milliseconds. */
const STEPS = [10, 50, 100, 500, ...[1, 5, 15, 60, 300, 900, 3600, 10_800, 21_600, 86_400].map((seconds) => 1000 * seconds)];

/** @type {Record<string, string>} */
const AXIS_NAMES = { cpu: 'CPUs', 'off-cpu': 'threads' };

/**
 * The values of resident memory are bytes times seconds.
 * @type {(value: number, during_ns: number) => string}
 */
const level = (value, during_ns) => (showsResident() ? bytes((1e9 * value) / during_ns) : load(value, during_ns));

export class Overview {
  /** @type {Slices} */
  #slices = { from: 0, slice_ms: 1, covered: [], series: [] };

  /** @param {import('./marks.js').Handlers} handlers */
  constructor(handlers) {
    this.view = new TimeCanvas('overview', handlers, {
      xOf: (time) => this.#xOf(time),
      cellAt: (event) => this.#cellAt(event),
      describe: ([from]) => this.#describe(from),
      paint: (pen) => this.#paint(pen),
    });
  }

  /**
   * @param {Slices} slices
   * @param {(target: Target) => void} onTarget
   */
  set(slices, onTarget) {
    this.#slices = slices;
    refill(element('legend'), slices.series.map((series, index) => {
      const button = Object.assign(document.createElement('button'), { textContent: series.name, title: series.name, disabled: !series.key, onclick: () => onTarget(series) });
      button.style.borderLeftColor = COLOURS[index];
      return button;
    }));
  }

  /** @returns {number} */
  #sliceWidth() {
    return (this.view.canvas.clientWidth - LEFT) / this.#slices.covered.length;
  }

  /** @param {number} time */
  #xOf(time) {
    return LEFT + ((time - this.#slices.from) / this.#slices.slice_ms) * this.#sliceWidth();
  }

  /**
   * @param {PointerEvent} event
   * @returns {Range}
   */
  #cellAt(event) {
    const { from, slice_ms, covered } = this.#slices;
    const start = from + slice_ms * Math.max(0, Math.min(covered.length - 1, Math.floor((event.offsetX - LEFT) / this.#sliceWidth())));
    return [start, start + slice_ms];
  }

  /** @param {number} time */
  #describe(time) {
    const { from, slice_ms, covered, series } = this.#slices;
    const slice = (time - from) / slice_ms;
    const busiest = series.filter(({ values }) => values[slice] > 0).sort((a, b) => b.values[slice] - a.values[slice]).slice(0, 4);
    const parts = busiest.map(({ name, values }) => `${name} ${level(values[slice], this.#during(slice))}`);
    return `${clock(time)}: ${parts.join(', ') || (covered[slice] ? 'idle' : 'nothing was recorded')}`;
  }

  /**
   * A slice at the edge of the data is judged by its part that has data, unless that is very little.
   * A reading of resident memory also holds beyond that edge.
   * @param {number} slice
   */
  #during(slice) {
    const { slice_ms, covered } = this.#slices;
    return covered[slice] > 1e5 * slice_ms && !showsResident() ? covered[slice] : 1e6 * slice_ms;
  }

  /** @param {CanvasRenderingContext2D} pen */
  #paint(pen) {
    const { from, slice_ms, covered, series } = this.#slices;
    const [width, height] = [this.#sliceWidth(), this.view.plotHeight()];
    const loads = covered.map((_, slice) => series.map(({ values }) => values[slice] / this.#during(slice)));
    const most = Math.max(1e-9, ...loads.map((parts) => parts.reduce((sum, part) => sum + part, 0)));
    loads.forEach((parts, slice) => {
      const left = Math.round(LEFT + slice * width);
      const wide = Math.round(LEFT + (slice + 1) * width) - left;
      if (!covered[slice]) this.view.hatch(pen, left, wide);
      let top = TOP + height;
      parts.forEach((part, index) => {
        top -= (height * part) / most;
        pen.fillStyle = COLOURS[index];
        pen.fillRect(left, top, wide, (height * part) / most);
      });
    });
    this.view.ranges.forEach((range, which) => {
      const [left, right] = (range ?? [from, from]).map((time) => Math.max(LEFT, this.#xOf(time)));
      pen.fillStyle = RANGE_COLOURS[which];
      pen.fillRect(left, TOP - 3, right - left, height + 8);
    });

    pen.fillStyle = getComputedStyle(this.view.canvas).color;
    const step = STEPS.find((step) => (step / slice_ms) * width >= LABEL_WIDTH) ?? LABEL_WIDTH * slice_ms / width;
    const zone = 60_000 * new Date(from).getTimezoneOffset();
    for (let time = Math.ceil((from - zone) / step) * step + zone; time < from + slice_ms * covered.length; time += step) {
      pen.fillRect(this.#xOf(time), TOP + height, 1, 5);
      pen.fillText(tick(time, step), this.#xOf(time) + 3, TOP + height + 14);
    }
    pen.textAlign = 'right';
    pen.fillText(level(most, 1), LEFT - 5, TOP + 8, LEFT - 6);
    pen.fillText(AXIS_NAMES[element('kind').value] ?? '', LEFT - 5, TOP + 22);
    pen.fillText('0', LEFT - 5, TOP + height);
  }
}
