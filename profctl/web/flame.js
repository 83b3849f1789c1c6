// The flame graph, with its root at the top. Names are only ever set as text.
import { change, duration } from './format.js';

/** @typedef {{name: string, kernel: boolean, parent: number, ns: number, before_ns: number}} Node */

const ROW_HEIGHT = 18;
const NARROWEST = 0.001;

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
  if (node.name === 'all' || node.name.startsWith('[')) return 'hsl(240 8% 80%)';
  return node.kernel ? `hsl(212 75% ${72 + 10 * shade}%)` : `hsl(${18 + 28 * shade} 90% 68%)`;
}

/**
 * Returns the share of the time that is below a function that matches.
 * @param {HTMLElement} into
 * @param {Node[]} nodes Each comes after its parent.
 * @param {{zoom: string[], search: string, isComparison: boolean}} view `zoom` is a path of names.
 * @param {(path: string[]) => void} onZoom
 */
export function drawFlame(into, nodes, { zoom, search, isComparison }, onZoom) {
  const children = nodes.map(() => /** @type {number[]} */ ([]));
  nodes.forEach((node, index) => index > 0 && children[node.parent].push(index));
  children.forEach((list) => list.sort((a, b) => nodes[b].ns - nodes[a].ns));
  const isMatch = (/** @type {Node} */ node) => search !== '' && node.name.toLowerCase().includes(search.toLowerCase());
  /** @type {(index: number) => string[]} */
  const pathTo = (index) => (index === 0 ? [] : [...pathTo(nodes[index].parent), nodes[index].name]);

  const boxes = document.createDocumentFragment();
  let deepest = 0;
  /** @type {(index: number, depth: number, left: number, width: number) => void} */
  const place = (index, depth, left, width) => {
    const node = nodes[index];
    const box = boxes.appendChild(document.createElement('div'));
    box.textContent = width > 0.015 ? node.name : '';
    box.title = `${node.name}\n${duration(node.ns)}, ${((100 * node.ns) / nodes[0].ns).toFixed(1)}%`;
    if (isComparison) box.title += `, ${change(node.ns - node.before_ns)}`;
    box.classList.toggle('match', isMatch(node));
    Object.assign(box.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${depth * ROW_HEIGHT}px`, background: colour(node, isComparison) });
    box.addEventListener('click', () => onZoom(pathTo(index)));
    deepest = Math.max(deepest, depth);

    const zoomed = width === 1 ? children[index].find((child) => nodes[child].name === zoom[depth]) : undefined;
    if (zoomed !== undefined) return place(zoomed, depth + 1, 0, 1);
    for (const child of children[index]) {
      const share = (width * nodes[child].ns) / node.ns;
      if (share >= NARROWEST) place(child, depth + 1, left, share);
      left += share;
    }
  };
  if (nodes[0].ns > 0) place(0, 0, 0, 1);
  into.replaceChildren(boxes);
  into.style.height = `${(deepest + 1) * ROW_HEIGHT}px`;
  into.classList.toggle('searching', search !== '');

  /** @type {(index: number) => number} */
  const matched = (index) => (index > 0 && isMatch(nodes[index]) ? nodes[index].ns : children[index].reduce((sum, child) => sum + matched(child), 0));
  return matched(0) / Math.max(nodes[0].ns, 1);
}
