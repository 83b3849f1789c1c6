// The heat map: a column for each second, with the offset in the second going up.
import { clock, duration } from './format.js';

/**
 * @typedef {{until: number, ns: number, name: string, comm: string}} Call
 * @typedef {{from: number, cell_ms: number, columns: number[][], calls: Call[]}} Timeline
 * @typedef {import('./stalls.js').Stall} Stall
 * @typedef {[from: number, until: number]} Range
 */

const LEFT = 52;
/** The strip of stalls and slow calls is above the map, and the time axis below it. */
const TOP = 18;
const BOTTOM = 20;
const WIDEST_COLUMN = 40;

export class Heatmap {
  /** @type {Timeline} */
  #timeline = { from: 0, cell_ms: 20, columns: [], calls: [] };
  /** @type {(Range | null)[]} The chosen range, and the one that it is compared with. */
  #ranges = [null, null];
  /** @type {Stall[]} */
  #stalls = [];
  /** @type {{from: number, which: number} | null} */
  #drag = null;
  #canvas;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {(range: Range, isBefore: boolean) => void} onChoose
   * @param {(stall: Stall) => void} onStall
   * @param {(text: string) => void} onPoint
   */
  constructor(canvas, onChoose, onStall, onPoint) {
    this.#canvas = canvas;
    canvas.addEventListener('pointerdown', (event) => {
      const stall = this.#stallAt(event);
      if (stall) return onStall(stall);
      const call = this.#callAt(event);
      if (call) return onChoose([Math.floor(call.until - call.ns / 1e6), call.until + 1], event.shiftKey);
      if (this.#timeline.columns.length === 0) return;
      canvas.setPointerCapture(event.pointerId);
      this.#drag = { from: this.#timeAt(event), which: Number(event.shiftKey) };
      this.#stretch(event);
    });
    canvas.addEventListener('pointermove', (event) => {
      this.#stretch(event);
      const stall = this.#stallAt(event);
      if (stall) return onPoint(`${stall.process} stalled for ${duration(stall.duration_ns)}. ${stall.why}`);
      const call = this.#callAt(event);
      onPoint(call ? `${call.name} took ${duration(call.ns)} in ${call.comm}, until ${clock(call.until)}` : clock(this.#timeAt(event)));
    });
    canvas.addEventListener('pointerup', () => {
      const drag = this.#drag;
      this.#drag = null;
      const range = drag && this.#ranges[drag.which];
      if (range) onChoose(range, drag.which === 1);
    });
    new ResizeObserver(() => this.#draw()).observe(canvas);
  }

  /**
   * @param {Timeline} timeline
   * @param {Stall[]} stalls
   * @param {(Range | null)[]} ranges
   */
  show(timeline, stalls, ranges) {
    this.#stalls = stalls;
    this.#timeline = timeline;
    this.#ranges = ranges;
    this.#draw();
  }

  #columnWidth() {
    return Math.min(WIDEST_COLUMN, (this.#canvas.clientWidth - LEFT) / this.#timeline.columns.length);
  }

  #height() {
    return this.#canvas.clientHeight - TOP - BOTTOM;
  }

  /** @param {number} time */
  #xOf(time) {
    return LEFT + ((time - this.#timeline.from) / 1000) * this.#columnWidth();
  }

  /**
   * The start of the cell under the pointer, or of the nearest one.
   * @param {PointerEvent} event
   */
  #timeAt(event) {
    const { from, cell_ms, columns } = this.#timeline;
    /** @type {(value: number, count: number) => number} */
    const index = (value, count) => Math.max(0, Math.min(count - 1, Math.floor(value)));
    const rows = 1000 / cell_ms;
    const row = index((1 - (event.offsetY - TOP) / this.#height()) * rows, rows);
    return from + 1000 * index((event.offsetX - LEFT) / this.#columnWidth(), columns.length) + row * cell_ms;
  }

  /** @param {PointerEvent} event */
  #callAt(event) {
    const isNear = (/** @type {Call} */ call) => Math.abs(this.#xOf(call.until) - event.offsetX) <= 5;
    return event.offsetY < TOP && !this.#drag ? this.#timeline.calls.find(isNear) : undefined;
  }

  /** @param {PointerEvent} event */
  #stallAt(event) {
    const isNear = (/** @type {Stall} */ stall) => this.#xOf(stall.from) - 4 <= event.offsetX && event.offsetX <= this.#xOf(stall.until) + 6;
    return event.offsetY < TOP && !this.#drag ? this.#stalls.find(isNear) : undefined;
  }

  /** @param {PointerEvent} event */
  #stretch(event) {
    if (!this.#drag) return;
    const ends = [this.#drag.from, this.#timeAt(event)];
    this.#ranges[this.#drag.which] = [Math.min(...ends), Math.max(...ends) + this.#timeline.cell_ms];
    this.#draw();
  }

  #draw() {
    const canvas = this.#canvas;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    const pen = canvas.getContext('2d');
    if (!pen) return;
    pen.scale(devicePixelRatio, devicePixelRatio);
    const { from, cell_ms, columns, calls } = this.#timeline;
    const width = this.#columnWidth();
    const yOf = (/** @type {number} */ offset) => TOP + this.#height() * (1 - offset / 1000);
    /** @type {(second: number, start: number, end: number) => [number, number, number, number]} */
    const box = (second, start, end) => [LEFT + second * width, yOf(end), width, yOf(start) - yOf(end)];

    const most = columns.reduce((most, column) => Math.max(most, ...column), 1);
    columns.forEach((column, second) => column.forEach((ns, row) => {
      pen.fillStyle = ns ? `rgb(214 58 32 / ${0.1 + (0.9 * ns) / most})` : 'rgb(128 128 128 / 0.07)';
      pen.fillRect(...box(second, row * cell_ms, (row + 1) * cell_ms));
    }));
    this.#ranges.forEach((range, which) => columns.forEach((_, second) => {
      const [start, end] = (range ?? [0, 0]).map((time) => Math.max(0, Math.min(1000, time - from - 1000 * second)));
      if (start === end) return;
      pen.strokeStyle = which ? 'rgb(20 160 110)' : 'rgb(30 110 240)';
      pen.fillStyle = which ? 'rgb(20 160 110 / 0.25)' : 'rgb(30 110 240 / 0.25)';
      pen.fillRect(...box(second, start, end));
      if (width > 6) pen.strokeRect(...box(second, start, end));
    }));

    pen.fillStyle = '#f0a63c';
    for (const stall of this.#stalls) {
      const left = Math.max(LEFT, this.#xOf(stall.from));
      pen.fillRect(left, 3, Math.max(6, this.#xOf(stall.until) - left), TOP - 7);
    }
    pen.font = '11px system-ui, sans-serif';
    pen.fillStyle = '#9b4dca';
    calls.forEach((call) => pen.fillText('▼', this.#xOf(call.until) - 5, TOP - 5));
    pen.fillStyle = getComputedStyle(canvas).color;
    for (let second = 0; second < columns.length; second += Math.ceil(90 / width)) {
      pen.fillText(clock(from + 1000 * second).slice(0, 8), LEFT + second * width, yOf(0) + 14);
    }
    pen.textAlign = 'right';
    for (let offset = 0; offset <= 1000; offset += 250) pen.fillText(`${offset} ms`, LEFT - 5, yOf(offset) + 4);
  }
}
