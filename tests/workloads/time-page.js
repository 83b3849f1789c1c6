// time-page.js CHROMIUM URL STATE...: opens the page in each state, and prints as JSON how many milliseconds its parts took.
/* global document, requestAnimationFrame, location */
const { chromium } = require('playwright-core');

/** It runs in the page. Each time ends when the browser has painted. */
async function measure(state) {
  const painted = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  const started = state ? performance.now() : 0;
  if (state) location.hash += `&${state}`;
  const done = async (id, selector) => {
    do await painted();
    while (document.getElementById(id).ariaBusy !== 'false' || !document.querySelector(selector));
    return performance.now() - started;
  };
  const [overview, flame] = await Promise.all([done('timeline', '#target option'), done('profile', '#flame div')]);
  while (!document.getElementById('loading').hidden) await painted();
  const box = [...document.querySelectorAll('#flame div')].find((box) => parseFloat(box.style.width) < 60);
  const clicked = performance.now();
  box.click();
  await painted();
  return { overview, flame, zoom: performance.now() - clicked };
}

async function main([executablePath, url, ...states]) {
  const browser = await chromium.launch({ executablePath, args: ['--disable-quic', '--disable-background-networking'] });
  const page = await browser.newPage({ viewport: { width: 1366, height: 768 } });
  for (const state of states) {
    // A state is reached from a view that is already open, as by a drag.
    await page.goto('about:blank');
    await page.goto(state ? `${url}&range=1-2` : url, { waitUntil: 'commit' });
    await page.locator(state ? '#notes' : '#flame').waitFor({ state: state ? 'visible' : 'attached' });
    if (state) await page.locator('#loading').waitFor({ state: 'hidden' });
    if (state) await page.evaluate(() => globalThis.history.replaceState(null, '', location.hash.replace('&range=1-2', '')));
    console.log(JSON.stringify(await page.evaluate(measure, state)));
    if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${state ? 'minute' : 'day'}.png` });
  }
  await browser.close();
}

main(process.argv.slice(2));
