// The flame graph, with its root at the top. Names are only ever set as text.
import { change, duration, percent } from './format.js';
import { element } from './page.js';

/**
 * Each comes after its parent, and the first is the root.
 * @typedef {[name: string, kernel: boolean, parent: number, ns: number, before_ns: number]} Entry
 * @typedef {{name: string, kernel: boolean, parent: Node | null, ns: number, before_ns: number, children: Node[]}} Node
 * @typedef {{zoom: string[], isMarked: ((node: Node) => boolean) | null, isComparison: boolean}} View `zoom` is a path of names.
 */

const ROW_HEIGHT = 18;
const NARROWEST = 0.003;
const NARROWEST_WITH_NAME = 0.015;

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
  const shade = [...node.name].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) % 97, 0) / 97;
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
 * @param {Entry[]} entries
 * @param {View} view
 * @param {(path: string[]) => void} onZoom
 */
export function drawFlame(entries, { zoom, isMarked, isComparison }, onZoom) {
  const [into, root] = [element('flame'), rootOf(entries)];
  /** @type {Map<Node | null, HTMLElement>} */
  const boxes = new Map();
  let [deepest, zoomedTo] = [0, root];
  /** @type {(node: Node, depth: number, left: number, width: number) => void} */
  const place = (node, depth, left, width) => {
    const box = document.createElement('div');
    boxes.set(node, box);
    box.textContent = width > NARROWEST_WITH_NAME ? node.name : '';
    box.title = `${node.name}\n${duration(node.ns)}, ${percent(node.ns, root.ns)}${isComparison ? `, ${change(node.ns - node.before_ns)}` : ''}`;
    box.tabIndex = -1;
    if (isMarked?.(node)) box.className = 'match';
    box.style.cssText = `left:${100 * left}%;width:${100 * width}%;top:${depth * ROW_HEIGHT}px;background:${colour(node, isComparison)}`;
    box.onclick = () => onZoom(pathTo(node));
    box.onkeydown = (event) => {
      const next = neighbour(node, event.key);
      if (event.key === 'Enter') onZoom(pathTo(node));
      if (next) event.preventDefault();
      next?.map((other) => boxes.get(other)).find(Boolean)?.focus();
    };
    deepest = Math.max(deepest, depth);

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
  const hadFocus = into.contains(document.activeElement);
  const made = document.createDocumentFragment();
  boxes.forEach((box) => made.append(box));
  into.replaceChildren(made);
  into.style.height = `${(deepest + 1) * ROW_HEIGHT}px`;
  into.classList.toggle('searching', Boolean(isMarked));
  boxes.get(zoomedTo)?.setAttribute('tabindex', '0');
  if (hadFocus) boxes.get(zoomedTo)?.focus({ preventScroll: true });
}
