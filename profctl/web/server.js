// Asks profctl, and shows which parts of the page are waiting or out of date.
import { element, merged, state } from './page.js';

const RETRY_MS = 2000;

/** @type {Map<object, string>} */
const problems = new Map();
/** @type {Set<object>} */
const waiting = new Set();

/**
 * @param {object} owner
 * @param {string} text An empty one withdraws the owner's problem.
 */
function showProblem(owner, text) {
  if (text) problems.set(owner, text);
  else problems.delete(owner);
  Object.assign(element('problem'), { textContent: [...new Set(problems.values())].join('\n'), hidden: problems.size === 0 });
}

/**
 * @param {string} route
 * @param {import('./page.js').Parameters} parameters
 */
export function address(route, parameters) {
  const selection = Object.fromEntries(['pid', 'unit', 'pod', 'comm', 'kind'].map((key) => [key, state().get(key)]));
  return `api/${route}?${merged(new URLSearchParams(), { ...selection, ...parameters })}`;
}

/**
 * @param {string} url
 * @param {AbortSignal} [signal]
 */
async function ask(url, signal) {
  const unanswered = () => Promise.reject(new Error('profctl does not answer. Start `profctl web` again, and open the address that it prints.'));
  const response = await fetch(url, { signal, headers: { Authorization: `Bearer ${state().get('token')}` } }).catch(unanswered);
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/**
 * One part of the page, with the answer that it shows. The part is dimmed while that is for another question.
 * @template T
 */
export class Panel {
  /** @type {T | null} */
  answer = null;
  /** It settles when the latest request has ended, in any way. */
  answered = Promise.resolve();
  #url = '';
  #request = new AbortController();
  #id;
  #show;

  /**
   * @param {string} id
   * @param {(answer: T) => void} show
   */
  constructor(id, show) {
    this.#id = id;
    this.#show = show;
  }

  /**
   * Asks only if the question has changed.
   * @param {string | null} url With none, the part waits for nothing.
   * @param {Promise<void>} [first] The request is sent only after this.
   */
  update(url, first = Promise.resolve()) {
    if (url === this.#url) return this.answer && this.#show(this.answer);
    this.#request.abort();
    [this.#url, this.answer, this.#request] = [url ?? '', null, new AbortController()];
    showProblem(this, '');
    this.#mark(Boolean(url), Boolean(url));
    const { signal } = this.#request;
    if (url) this.answered = first.catch(() => {}).then(() => this.#fetch(url, signal));
  }

  /**
   * @param {boolean} isStale
   * @param {boolean} isWaiting
   */
  #mark(isStale, isWaiting) {
    element(this.#id).ariaBusy = String(isStale);
    waiting[isWaiting ? 'add' : 'delete'](this);
    element('loading').hidden = waiting.size === 0;
  }

  /**
   * @param {string} url
   * @param {AbortSignal} signal
   */
  async #fetch(url, signal) {
    const result = await ask(url, signal).then((response) => response.json()).catch((error) => error);
    if (signal.aborted) return;
    const hasFailed = result instanceof Error;
    this.#mark(hasFailed, false);
    showProblem(this, hasFailed ? result.message : '');
    if (hasFailed) setTimeout(() => signal.aborted || this.#fetch(url, signal), RETRY_MS);
    else this.#show((this.answer = result));
  }
}

/**
 * @param {string} url
 * @param {string} name
 */
export async function download(url, name) {
  try {
    const href = URL.createObjectURL(await (await ask(url)).blob());
    Object.assign(document.createElement('a'), { href, download: name }).click();
    showProblem(download, '');
  } catch (error) {
    showProblem(download, String(error));
  }
}
