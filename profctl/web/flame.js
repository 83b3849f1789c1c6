// The flame graph, with its root at the top. Names are only ever set as text.
import { change, duration, percent } from './format.js';
import { element } from './page.js';

/**
 * Each comes after its parent, and the first is the root.
 * @typedef {[name: string, kernel: boolean, parent: number, ns: number, before_ns: number]} Entry
 * @typedef {{name: string, kernel: boolean, parent: Node | null, ns: number, before_ns: number, children: Node[]}} Node
 * @typedef {{depth: number, left: number, width: number}} Place
 * @typedef {{zoom: string[], isMarked: ((node: Node) => boolean) | null, isComparison: boolean}} View `zoom` is a path of names.
 */

const ROW_HEIGHT = 18;
/** These are shares of the width. A frame that is too narrow for a name gets no element, because thousands of those are slow. */
const NARROWEST = 0.003;
const NARROWEST_WITH_NAME = 0.025;
const SVG = 'http://www.w3.org/2000/svg';

/** @type {WeakMap<Entry[], Node>} */
const roots = new WeakMap();

/** @param {Entry[]} entries */
function rootOf(entries) {
  const known = roots.get(entries);
  if (known) return known;
  /** @type {Node[]} */
  const nodes = [];
  for (const [name, kernel, parent, ns, before_ns] of entries) {
    const node = { name, kernel, parent: nodes[parent] ?? null, ns, before_ns, children: [] };
    node.parent?.children.push(node);
    nodes.push(node);
  }
  nodes.forEach((node) => node.children.sort((a, b) => b.ns - a.ns));
  roots.set(entries, nodes[0]);
  return nodes[0];
}

/**
 * @param {Node} node
 * @param {boolean} isComparison
 */
function colour(node, isComparison) {
  if (isComparison) {
    const growth = (node.ns - node.before_ns) / Math.max(node.ns, node.before_ns, 1);
    return `hsl(${growth > 0 ? 4 : 215} 85% ${92 - 28 * Math.abs(growth)}%)`;
  }
  let hash = 0;
  for (let index = 0; index < node.name.length; index++) hash = (hash * 31 + node.name.charCodeAt(index)) % 97;
  const shade = hash / 97;
  if (!node.parent || node.name.startsWith('[')) return 'hsl(240 8% 80%)';
  return node.kernel ? `hsl(212 75% ${72 + 10 * shade}%)` : `hsl(${18 + 28 * shade} 90% 68%)`;
}

/** @type {(node: Node) => string[]} */
const pathTo = (node) => (node.parent ? [...pathTo(node.parent), node.name] : []);

/**
 * @param {Node} node
 * @param {string} key
 */
function neighbour(node, key) {
  const siblings = node.parent?.children ?? [];
  const position = siblings.indexOf(node);
  return { ArrowUp: [node.parent], ArrowDown: node.children, ArrowLeft: [siblings[position - 1]], ArrowRight: [siblings[position + 1]] }[key];
}

/**
 * @param {Node} root
 * @param {string[]} zoom
 */
function layOut(root, zoom) {
  /** @type {Map<Node, Place>} */
  const places = new Map();
  let [rows, zoomedTo] = [1, root];
  /** @type {(node: Node, depth: number, left: number, width: number) => void} */
  const place = (node, depth, left, width) => {
    places.set(node, { depth, left, width });
    rows = Math.max(rows, depth + 1);
    const zoomed = node === zoomedTo ? node.children.find((child) => child.name === zoom[depth]) : undefined;
    if (zoomed) return place((zoomedTo = zoomed), depth + 1, 0, 1);
    for (const child of node.children) {
      const share = (width * child.ns) / node.ns;
      if (share < NARROWEST) break;
      place(child, depth + 1, left, share);
      left += share;
    }
  };
  if (root.ns > 0) place(root, 0, 0, 1);
  return { places, rows, zoomedTo };
}

/**
 * Draws these frames with one path for each colour.
 * @param {[Node, Place][]} frames
 * @param {number} rows
 * @param {boolean} isComparison
 */
function picture(frames, rows, isComparison) {
  /** @type {Map<string, string>} */
  const outlines = new Map();
  for (const [node, { depth, left, width }] of frames) {
    const [fill, inner] = [colour(node, isComparison), (1000 * width - 1).toFixed(1)];
    outlines.set(fill, `${outlines.get(fill) ?? ''}M${(1000 * left).toFixed(1)} ${depth * ROW_HEIGHT}h${inner}v${ROW_HEIGHT - 1}h-${inner}z`);
  }
  const svg = document.createElementNS(SVG, 'svg');
  svg.setAttribute('viewBox', `0 0 1000 ${rows * ROW_HEIGHT}`);
  svg.setAttribute('preserveAspectRatio', 'none');
  outlines.forEach((outline, fill) => {
    const path = svg.appendChild(document.createElementNS(SVG, 'path'));
    path.setAttribute('d', outline);
    path.setAttribute('fill', fill);
  });
  return svg;
}

/**
 * @param {Entry[]} entries
 * @param {View} view
 * @param {(path: string[]) => void} onZoom
 */
export function drawFlame(entries, { zoom, isMarked, isComparison }, onZoom) {
  const [into, root] = [element('flame'), rootOf(entries)];
  const { places, rows, zoomedTo } = layOut(root, zoom);
  /** @type {Map<Node, HTMLElement>} */
  const boxes = new Map();
  /**
   * Returns the frame's element. A narrow one gets that when the pointer or the keyboard comes to it.
   * @param {Node | null | undefined} node
   */
  const boxOf = (node) => {
    const place = node && places.get(node);
    if (!node || !place) return undefined;
    if (boxes.has(node)) return boxes.get(node);
    const box = into.appendChild(document.createElement('div'));
    boxes.set(node, box);
    box.textContent = place.width > NARROWEST_WITH_NAME ? node.name : '';
    box.title = `${node.name}\n${duration(node.ns)}, ${percent(node.ns, root.ns)}${isComparison ? `, ${change(node.ns - node.before_ns)}` : ''}`;
    box.tabIndex = -1;
    if (isMarked?.(node)) box.className = 'match';
    box.style.cssText = `left:${100 * place.left}%;width:${100 * place.width}%;top:${place.depth * ROW_HEIGHT}px;background-color:${colour(node, isComparison)}`;
    box.onclick = () => onZoom(pathTo(node));
    box.onkeydown = (event) => {
      const next = neighbour(node, event.key);
      if (event.key === 'Enter') onZoom(pathTo(node));
      if (next) event.preventDefault();
      boxOf(next?.find((other) => other && places.has(other)))?.focus();
    };
    return box;
  };

  const hadFocus = into.contains(document.activeElement);
  into.replaceChildren();
  places.forEach(({ width }, node) => (width > NARROWEST_WITH_NAME || isMarked?.(node)) && boxOf(node));
  const narrow = [...places].filter(([node]) => !boxes.has(node));
  const svg = into.appendChild(picture(narrow, rows, isComparison));
  /** @param {MouseEvent} event */
  const boxAt = (event) => {
    const edges = svg.getBoundingClientRect();
    const [share, row] = [(event.clientX - edges.left) / edges.width, Math.floor((event.clientY - edges.top) / ROW_HEIGHT)];
    return boxOf(narrow.find(([, { depth, left, width }]) => depth === row && left <= share && share < left + width)?.[0]);
  };
  svg.onpointermove = boxAt;
  // A click that begins on the picture and ends on a new element goes to the parent of both.
  into.onclick = (event) => {
    if (event.target === into || event.target instanceof SVGElement) boxAt(event)?.click();
  };
  into.style.height = `${rows * ROW_HEIGHT}px`;
  into.classList.toggle('searching', Boolean(isMarked));
  boxes.get(zoomedTo)?.setAttribute('tabindex', '0');
  if (hadFocus) boxes.get(zoomedTo)?.focus({ preventScroll: true });
}
