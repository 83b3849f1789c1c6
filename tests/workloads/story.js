// story.js CHROMIUM URL: chooses the first stall in the page, and prints what its story showed as JSON.
const { chromium } = require('playwright-core');

async function main([executablePath, url]) {
  const browser = await chromium.launch({ executablePath, args: ['--disable-quic', '--disable-background-networking'] });
  const page = await browser.newPage({ viewport: { width: 1400, height: 1300 } });
  const seen = { errors: [] };
  page.on('pageerror', (error) => seen.errors.push(error.message));
  await page.goto(url);
  await page.locator('#stall-rows tr').first().click();
  await page.locator('#story').waitFor();
  for (const [key, selector] of Object.entries({ lanes: '.lane', held: '.held', wakeUps: '.wake-up' })) {
    seen[key] = await page.locator(`#lanes ${selector}`).count();
  }
  seen.functions = await page.locator('#stacks .own').allTextContents();

  await page.click('#clear');
  await page.locator('#story').waitFor({ state: 'hidden' });
  const { x, y, width } = await page.locator('#heatmap').boundingBox();
  for (let offset = 52; offset < width && !(await page.textContent('#pointer')).includes('stalled'); offset += 5) {
    await page.mouse.move(x + offset, y + 8);
  }
  await page.mouse.down();
  await page.mouse.up();
  await page.locator('#summary', { hasText: ' to ' }).waitFor();
  seen.byMark = await page.locator('#story').isVisible();
  await page.screenshot({ path: 'story.png' });
  await browser.close();
  console.log(JSON.stringify(seen));
}

main(process.argv.slice(2));
