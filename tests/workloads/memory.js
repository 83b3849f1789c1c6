// memory.js CHROMIUM AGENT_URL FILE_URL: follows a process that grows from the overview to its allocations.
const assert = require('assert/strict');
const { chromium } = require('playwright-core');

async function main([executablePath, agent, file]) {
  const browser = await chromium.launch({ executablePath, args: ['--no-sandbox'] });
  const page = await browser.newPage({ viewport: { width: 1366, height: 768 } });
  page.on('pageerror', (error) => assert.fail(error));
  const shows = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
  const picture = (name) => process.env.SCREENSHOTS && page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });

  await page.goto(agent);
  await page.waitForURL(/kind=cpu/);
  await page.selectOption('#kind', 'resident');
  await shows('#growth-rows tr:first-child', /^\+[\d.]+ MiB.*leaks \(/);
  const { x, y, width } = await page.locator('#overview').boundingBox();
  await page.mouse.move(x + 0.6 * width, y + 50);
  await shows('#pointer', /leaks \(\d+\) [\d.]+ MiB/);
  await picture('resident');

  await page.goto(file);
  await shows('#summary', 'MiB of memory in use');
  await shows('#rows tr:first-child', 'keeps_32');
  await picture('memory-in-use');
  await page.selectOption('#kind', 'allocations');
  await shows('#rows tr:first-child', 'frees_buffers');
  await browser.close();
}

main(process.argv.slice(2)).catch((error) => {
  console.error(error);
  process.exit(1);
});
