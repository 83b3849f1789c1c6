// The lists of stalls and of slow calls, and the story of one. Names are only ever set as text.
import { clock, duration } from './format.js';
import { element, fillTable, state } from './page.js';

/**
 * @typedef {{function: string | null, stack: string[], kernel_stack: string[]}} Place
 * @typedef {Place & {tid: number, comm: string, activity: (Place & {cause: string}) | null}} Culprit
 * @typedef {{tid: number, comm: string, from: number, until: number, waker: {tid: number, comm: string} | null}} Part
 * @typedef {Place & {from: number, until: number, duration_ns: number, pid: number, tid: number, comm: string, process: string,
 *   tids: number[], cause: string, why: string, culprit: Culprit | null, parts: Part[]}} Stall
 * @typedef {Place & {from: number, until: number, duration_ns: number, on_cpu_ns: number | null, pid: number, tid: number, comm: string}} Call
 * @typedef {{notes: string[], stall_count: number, stalls: Stall[], call_count: number, calls: Call[], kills: import('./memory.js').Kill[]}} Events
 */

const LANE_HEIGHT = 16;
const LABEL_WIDTH = 170;
/** The wake-ups of a queue come within a millisecond, so they are drawn side by side to the right of the lanes. */
const WAKE_UPS_WIDTH = 150;
const MAX_LANES = 40;

/** @param {Stall | Call} event */
export const keyOf = (event) => `${'why' in event ? 'stall' : 'call'}${event.tid}@${event.until}`;

/** @type {(count: number, shown: number, noun: string) => string} */
const counted = (count, shown, noun) => (count === 1 ? `1 ${noun}` : `${count} ${noun}s, the worst ${shown < count ? `${shown} ` : ''}first`);

/**
 * @param {Events} events
 * @param {(event: Stall | Call) => void} onChoose
 */
export function showEvents({ notes, stall_count, stalls, call_count, calls }, onChoose) {
  const isChosen = (/** @type {Stall | Call} */ event) => keyOf(event) === state().get('event');
  element('stalls').hidden = stall_count === 0 && notes.length === 0;
  element('stall-count').textContent = stall_count === 0 ? 'No stall is listed' : counted(stall_count, stalls.length, 'stall');
  element('stall-notes').textContent = notes.join(' · ');
  fillTable('stall-rows', stalls, (stall) => ({
    cells: [clock(stall.from), duration(stall.duration_ns), stall.tids.length, `${stall.process} (${stall.pid})`, stall.function, stall.why],
    isChosen: isChosen(stall),
  }), onChoose);
  const stall = stalls.find(isChosen);
  element('story').hidden = !stall;
  if (stall) tellStory(element('lanes'), element('stacks'), stall);

  element('calls').hidden = call_count === 0;
  element('call-count').textContent = counted(call_count, calls.length, 'slow call');
  fillTable('call-rows', calls, (call) => ({
    cells: [clock(call.from), duration(call.duration_ns), call.on_cpu_ns === null ? '' : duration(call.on_cpu_ns), `${call.comm} (${call.tid})`, call.function],
    isChosen: isChosen(call),
  }), onChoose);
  element('call-stack').replaceChildren(...calls.filter(isChosen).map((call) => stackOf(`${call.function} took ${duration(call.duration_ns)} in ${call.comm}`, call)));
}

/**
 * @param {Element} parent
 * @param {string} name
 * @param {Record<string, string | number>} attributes
 */
function shape(parent, name, attributes, text = '') {
  const made = parent.appendChild(document.createElementNS('http://www.w3.org/2000/svg', name));
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, String(value));
  made.textContent = text;
  return made;
}

/**
 * @param {Element} svg
 * @param {Stall} stall
 */
function drawLanes(svg, stall) {
  const { culprit, parts } = stall;
  const threads = [...(culprit ? [culprit] : []), ...parts, ...parts.flatMap(({ waker }) => waker ?? [])];
  const lanes = [...new Map(threads.map((thread) => [thread.tid, thread.comm]))].slice(0, MAX_LANES);
  const laneOf = (/** @type {number | undefined} */ tid) => lanes.findIndex(([other]) => other === tid);
  const right = svg.clientWidth - WAKE_UPS_WIDTH;
  const xOf = (/** @type {number} */ time) => LABEL_WIDTH + ((time - stall.from) / (stall.until - stall.from)) * (right - LABEL_WIDTH);
  const yOf = (/** @type {number} */ lane) => LANE_HEIGHT * (lane + 1.5);
  /** @type {(lane: number, from: number, until: number, kind: string) => Element} */
  const bar = (lane, from, until, kind) => shape(svg, 'rect', { x: xOf(from), y: yOf(lane) - 6, width: Math.max(1, xOf(until) - xOf(from)), height: 12, rx: 2, class: kind });

  svg.replaceChildren();
  svg.setAttribute('height', String(yOf(lanes.length)));
  shape(svg, 'text', { x: LABEL_WIDTH, y: 8, class: 'axis' }, clock(stall.from));
  shape(svg, 'text', { x: right, y: 8, class: 'axis', 'text-anchor': 'end' }, `+${duration(stall.duration_ns)}`);
  lanes.forEach(([tid, comm], lane) => shape(svg, 'text', { x: 0, y: yOf(lane), class: 'lane' }, `${comm} (${tid})`));
  if (culprit) {
    bar(0, stall.from, stall.until, 'culprit');
    const { activity } = culprit;
    const deed = activity ? `${activity.cause} in ${activity.function}` : (culprit.function ?? 'out of scope');
    shape(svg, 'text', { x: LABEL_WIDTH + 6, y: yOf(0), class: 'deed' }, deed);
  }
  const shown = parts.filter((part) => laneOf(part.tid) >= 0);
  for (const part of shown) shape(bar(laneOf(part.tid), part.from, part.until, 'held'), 'title', {}, `${stall.cause}, ${duration(1e6 * (part.until - part.from))}`);

  const woken = shown.filter((part) => laneOf(part.waker?.tid) >= 0).sort((a, b) => a.until - b.until);
  if (woken.length > 0) shape(svg, 'text', { x: right + 12, y: 8, class: 'axis' }, 'Who woke whom');
  woken.forEach((part, turn) => {
    const x = right + 14 + turn * Math.min(12, (WAKE_UPS_WIDTH - 20) / woken.length);
    const [from, to] = [yOf(laneOf(part.waker?.tid)), yOf(laneOf(part.tid))];
    const back = from < to ? -5 : 5;
    const arrow = shape(svg, 'path', { d: `M${x - 2} ${from}h4M${x} ${from}V${to}m-3 ${back}l3 ${-back}l3 ${back}`, class: 'wake-up' });
    shape(arrow, 'title', {}, `${part.waker?.comm} woke ${part.comm} at ${clock(part.until)}`);
  });
}

/**
 * @param {string} title
 * @param {Place} place
 */
function stackOf(title, { stack, kernel_stack, function: own }) {
  const box = document.createElement('div');
  box.appendChild(document.createElement('strong')).textContent = title;
  const list = box.appendChild(document.createElement('ol'));
  [...stack, ...kernel_stack].forEach((name, depth) => {
    const className = depth >= stack.length ? 'kernel' : name === own ? 'own' : '';
    Object.assign(list.appendChild(document.createElement('li')), { textContent: name, title: name, className });
  });
  return box;
}

/**
 * @param {Element} lanes
 * @param {HTMLElement} stacks
 * @param {Stall} stall
 */
function tellStory(lanes, stacks, stall) {
  drawLanes(lanes, stall);
  const { culprit } = stall;
  stacks.replaceChildren(stackOf(`${stall.comm} was held up in`, stall));
  if (culprit?.activity) stacks.append(stackOf(`Meanwhile ${culprit.comm} was in`, culprit.activity));
  if (culprit?.function) stacks.append(stackOf(`${culprit.comm} ${stall.cause === 'starved' ? 'had the CPU' : 'ended the wait'} in`, culprit));
}
