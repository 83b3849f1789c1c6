// browse.js CHROMIUM URL: uses the page as a person would, and prints what it showed as JSON.
/* global document */
const { chromium } = require('playwright-core');

async function main([executablePath, url]) {
  const args = ['--disable-quic', '--disable-background-networking'];
  const browser = await chromium.launch({ executablePath, args });
  const page = await browser.newPage({ viewport: { width: 1400, height: 860 } });
  const seen = { errors: [] };
  page.on('pageerror', (error) => seen.errors.push(error.message));
  page.on('request', (request) => request.url().startsWith(new URL(url).origin) || seen.errors.push(request.url()));
  const summary = (text) => page.locator('#summary', { hasText: text }).waitFor();
  const widthOf = (name) => page.evaluate((name) => {
    const boxes = [...document.querySelectorAll('#flame div')].filter((box) => box.title.startsWith(`${name}\n`));
    return boxes.reduce((sum, box) => sum + parseFloat(box.style.width), 0);
  }, name);
  // In the third second, from one offset in milliseconds to another.
  const drag = async (from, to) => {
    const { x, y, height } = await page.locator('#heatmap').boundingBox();
    const moveTo = (offset) => page.mouse.move(x + 52 + 2.5 * 40, y + 18 + (height - 38) * (1 - offset / 1000), { steps: 4 });
    await moveTo(from);
    await page.mouse.down();
    await moveTo(to);
    await page.mouse.up();
  };

  await page.goto(url);
  await summary('samples');
  seen.whole = await widthOf('burst');
  await drag(410, 490);
  await summary('.400 to');
  seen.dragged = await widthOf('burst');
  seen.topRow = await page.locator('#rows td:last-child').first().textContent();
  await page.reload();
  await summary('.400 to');
  seen.reloaded = await widthOf('burst');
  const [download] = await Promise.all([page.waitForEvent('download'), page.click('#download')]);
  await download.saveAs('downloaded.pb.gz');

  await page.keyboard.down('Shift');
  await drag(610, 990);
  await page.keyboard.up('Shift');
  await summary('against');
  seen.compared = await page.locator('#rows tr').first().innerText();
  await page.click('#clear');
  await page.locator('#summary', { hasNotText: ' to ' }).waitFor();
  await page.locator('#flame div', { hasText: 'background' }).click();
  await page.waitForURL(/zoom=/);
  seen.zoomed = await widthOf('background');
  await page.fill('#search', 'burst');
  seen.searched = await page.locator('#matched', { hasText: '%' }).textContent();
  await page.check('#inverted');
  await page.locator('#flame div:nth-child(2):not([title^="bursts"])').waitFor();
  seen.inverted = await page.locator('#flame div').nth(1).textContent();
  await browser.close();
  console.log(JSON.stringify(seen));
}

main(process.argv.slice(2));
