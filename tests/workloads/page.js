// page.js CHROMIUM agent URL START, or page.js CHROMIUM files URL...: uses the page, and fails if it shows the wrong thing.
// It prints what it wants done to the agent, and waits for a line. tests/tests/system/page.rs makes the data.
// It saves pictures of the views in the directory SCREENSHOTS, if that is set.
/* global document, getComputedStyle */
const assert = require('assert/strict');
const { once } = require('events');
const { chromium } = require('playwright-core');

let page;
const texts = (selector) => page.locator(selector).allTextContents();
const shows = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const settled = () => page.waitForFunction(() => !document.querySelector('[aria-busy="true"]') && document.querySelector('#summary').textContent);
const frames = (selector = '') => page.$$eval(`#flame div${selector}`, (boxes) => boxes.map((box) => box.title.split('\n')[0]));
const picture = (name) => process.env.SCREENSHOTS && page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });
const row = (name) => page.locator('#rows td:last-child').getByText(name, { exact: true });

async function open(url, state = '') {
  await page.goto('about:blank');
  await page.goto(`${url}&${state}`);
  await settled();
}

async function pick(name) {
  await page.selectOption('#target', await page.locator('#target option', { hasText: name }).getAttribute('value'));
}

async function ask(wish) {
  console.log(wish);
  await once(process.stdin, 'data');
}

/** A point above or on a chart that spans 60 seconds. */
async function pointAt(chart, second, down) {
  const { x, y, width } = await page.locator(chart).boundingBox();
  await page.mouse.move(x + 52 + ((width - 52) * second) / 60, y + down, { steps: 2 });
}

async function overviewAndTargets(url, minute) {
  await open(url);
  assert.deepEqual((await texts('#legend button')).slice(0, 2), ['web (100)', 'db (200)']);
  assert.equal((await texts('#target option')).filter((text) => text.includes('(200)')).length, 1, 'a process that called exec');
  await open(url, minute);
  await picture('overview');
  for (const chart of ['#overview', '#heatmap']) {
    await pointAt(chart, 25, 50);
    await shows('#pointer', 'nothing was recorded');
  }
  await page.selectOption('#by', 'unit');
  await page.click('#legend button:has-text("db.service")');
  await settled();
  assert.deepEqual(await texts('#rows td:last-child'), ['query', 'main']);

  await pointAt('#overview', 10.1, 50);
  await page.mouse.down();
  await pointAt('#overview', 14.9, 50);
  await page.mouse.up();
  await shows('#summary', '500 samples');
}

async function slowCalls(url, minute) {
  await open(url, minute);
  assert.deepEqual(await texts('#call-rows td:last-child'), ['fetch', 'store'], 'an agent with no rule');
  for (const [second, name, length] of [[45.74, 'store', '80 ms'], [45.5, 'fetch', '300 ms']]) {
    await pointAt('#heatmap', second, 8);
    await page.mouse.down();
    await page.mouse.up();
    await shows('#call-stack strong', `${name} took ${length}`);
    await settled();
    assert.deepEqual(await texts('#call-stack li'), ['main', name]);
    assert(!(await frames()).includes('web'), 'another process');
  }
  await picture('call');
  await page.click('#clear');
  const [file] = await Promise.all([page.waitForEvent('download'), page.click('#capture')]);
  await file.saveAs('saved.profcap');
}

async function functions(url, minute) {
  await open(url, `${minute}&pid=100`);
  assert.equal(await page.locator('img').count(), 0);
  await row('parse').click();
  await shows('#matched', '10.0% matches');
  assert.deepEqual(await frames('.match'), [], 'parse_header is another function');
  await shows('#lines td', '<b>the line of parse</b>');
  await picture('function');
  await row('serve').click();
  await shows('#callees', 'cached');
  assert.deepEqual([await texts('#callers td'), await texts('#callees td')], [['100.0%', 'main'], ['60.0%', 'cached', '40.0%', 'render']]);
  await page.click('#focus-on');
  await shows('#summary', '5000 samples');
  await page.fill('#ignore', 'cached');
  await page.press('#ignore', 'Enter');
  await shows('#summary', '2000 samples');
  await page.fill('#focus', 'rendre');
  await page.press('#focus', 'Enter');
  await shows('#notes', 'did you mean render');
  await open(url, `${minute}&pid=100&search=parse`);
  await shows('#matched', '25.0% matches');
}

async function comparisons(url, minute, between) {
  await open(url, `${minute}&range=${between(40, 50)}`);
  await page.click('#compare');
  await shows('#summary', 'against');
  const ranked = await page.$$eval('#rows tr', (rows) => rows.slice(0, 2).map((row) => [row.title, row.className.trim(), getComputedStyle(row).backgroundColor]));
  assert.deepEqual(ranked, [['render', 'grown', 'rgba(230, 60, 40, 0.16)'], ['cached', 'shrunk', 'rgba(40, 120, 230, 0.16)']]);
  await picture('comparison');
  for (const [state, reason] of [
    [`${minute}&before=${between(0, 10)}`, 'the two ranges overlap'],
    [`range=${between(40, 50)}&before=${between(22, 28)}`, 'the range to compare with is empty'],
    [`view=${between(-900, -800)}`, 'its samples start at'],
  ]) {
    await open(url, state);
    await shows('#notes', reason);
    assert.doesNotMatch(await page.textContent('#summary'), /against/);
  }
}

async function keyboard(url, minute) {
  await open(url, minute);
  const tabTo = async (selector) => {
    for (let presses = 0; !(await page.evaluate((selector) => document.activeElement.matches(selector), selector)); presses++) {
      assert(presses < 100, `Tab does not reach ${selector}`);
      await page.keyboard.press('Tab');
    }
  };
  for (const [selector, keys, result, text] of [
    ['#from', [], '#summary', 'samples'],
    ['#flame div', ['ArrowDown', 'ArrowRight', 'Enter'], '#flame div:nth-child(2)', 'db'],
    ['#rows tr', ['ArrowDown', 'Enter'], '#function-name', 'query'],
    ['#call-rows tr', ['ArrowDown', 'Enter'], '#call-stack', 'store took'],
  ]) {
    await tabTo(selector);
    for (const key of keys) await page.keyboard.press(key);
    await shows(result, text);
    await settled();
  }
}

async function outages(url, minute) {
  await open(url, `${minute}&pid=100`);
  await ask('pause');
  await pick('db (200)');
  await page.locator('#loading').waitFor();
  await shows('#problem', 'did not answer');
  assert(await page.$eval('#profile', (stale) => getComputedStyle(stale).opacity < 0.5));
  await ask('resume');
  await page.locator('#problem').waitFor({ state: 'hidden' });
  await settled();
  assert((await frames()).includes('query'));

  await ask('restart');
  const failures = [];
  page.on('response', (response) => response.ok() || failures.push(response.url()));
  await pick('web (100)');
  await shows('#rows', 'parse');
  assert.deepEqual(failures, []);
}

async function agent([url, start]) {
  const between = (from, until) => `${Number(start) + 1000 * from}-${Number(start) + 1000 * until}`;
  for (const steps of [overviewAndTargets, slowCalls, functions, comparisons, keyboard, outages]) await steps(url, `view=${between(0, 60)}`, between);
}

async function files([folded, perf, waits, go]) {
  await open(folded);
  assert(await page.isHidden('#timeline'), 'a file with no times has no map');
  assert(!(await frames()).includes('cron'), 'a narrow frame is only drawn');
  const { x, y, width } = await page.locator('#flame').boundingBox();
  await page.mouse.move(x + 0.995 * width, y + 27);
  assert.equal((await frames()).at(-1), 'cron');
  await page.mouse.click(x + 0.995 * width, y + 27);
  await shows('#flame div', 'tick');
  await pick('web[1]');
  await shows('#summary', '30 samples');
  await open(perf, 'range=1234000-1235000');
  await shows('#summary', '1234.000s to 1235.000s · 1 samples');
  await open(waits);
  assert.deepEqual([await page.inputValue('#kind'), await texts('#rows td:last-child')], ['off-cpu', ['nap']]);
  await open(go);
  assert.deepEqual(await frames(), ['all', 'runtime.main', 'main.work']);
}

async function main([executablePath, name, ...rest]) {
  const browser = await chromium.launch({ executablePath, args: ['--disable-quic', '--disable-background-networking'] });
  try {
    page = await browser.newPage({ viewport: { width: 1366, height: 768 } });
    page.setDefaultTimeout(12000);
    page.on('pageerror', (error) => assert.fail(error));
    await { agent, files }[name](rest);
  } catch (error) {
    console.error(page.url(), await page.innerText('body'));
    throw error;
  } finally {
    await browser.close();
    process.stdin.destroy();
  }
}

main(process.argv.slice(2));
