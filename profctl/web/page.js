// The page's elements, and its state. All of that is in the address's fragment, so a view can be bookmarked and gone back to.

/**
 * @typedef {Record<string, string | number | boolean | null | undefined>} Parameters
 * @typedef {[from: number, until: number]} Range
 */

export const element = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
export const state = () => new URLSearchParams(location.hash.slice(1));
/** Resident memory has no stacks, and is a level and not an amount. */
export const showsResident = () => state().get('kind') === 'resident';

/**
 * A value that is empty, false or null removes its key.
 * @param {URLSearchParams} into
 * @param {Parameters} changes
 */
export function merged(into, changes) {
  for (const [key, value] of Object.entries(changes)) {
    if (value || value === 0) into.set(key, String(value));
    else into.delete(key);
  }
  return into;
}

/** @param {Parameters} changes */
export function go(changes, isNewStep = true) {
  history[isNewStep ? 'pushState' : 'replaceState'](null, '', `#${merged(state(), changes)}`);
  dispatchEvent(new Event('popstate'));
}

/**
 * @param {string} key
 * @returns {Range | null}
 */
export function range(key) {
  const [from, until] = (state().get(key) ?? '').split('-').map(Number);
  return until ? [from, until] : null;
}

/** @param {Range} range */
export const spelled = ([from, until]) => `${Math.max(0, Math.floor(from))}-${Math.ceil(until)}`;

/**
 * Whoever uses the keyboard stays where they were.
 * @param {HTMLElement} parent
 * @param {HTMLElement[]} children
 */
export function refill(parent, children) {
  const focused = [...parent.children].findIndex((child) => child === document.activeElement);
  parent.replaceChildren(...children);
  children[focused]?.focus({ preventScroll: true });
}

/**
 * Fills a table with rows of text that can be chosen. Tab reaches the table, and the arrow keys its rows.
 * @template T
 * @param {string} id
 * @param {T[]} items
 * @param {(item: T) => {cells: (string | number | null)[], className?: string, isChosen?: boolean}} describe
 * @param {(item: T) => void} [onChoose]
 */
export function fillTable(id, items, describe, onChoose) {
  const lines = items.map((item, index) => {
    const { cells, className = '', isChosen = false } = describe(item);
    const line = Object.assign(document.createElement('tr'), { className, title: String(cells.at(-1)), ariaSelected: String(isChosen) });
    for (const text of cells) line.insertCell().textContent = String(text ?? '');
    if (!onChoose) return line;
    line.tabIndex = index === 0 ? 0 : -1;
    line.onclick = () => onChoose(item);
    line.onkeydown = (event) => {
      const next = { ArrowUp: lines[index - 1], ArrowDown: lines[index + 1] }[event.key];
      if (event.key === 'Enter') onChoose(item);
      if (next) event.preventDefault();
      next?.focus();
    };
    return line;
  });
  refill(element(id), lines);
}
