// redraws.js CHROMIUM: keeps a browser busy laying out a table that changes, until it is killed.
/* global document */
const { chromium } = require('playwright-core');

async function main([executablePath]) {
  const browser = await chromium.launch({ executablePath, args: ['--disable-quic', '--disable-background-networking'] });
  const page = await browser.newPage();
  await page.evaluate(() => setInterval(() => {
    const rows = Array.from({ length: 500 }, (_, row) => `<tr><td>${row}<td>${Math.random()}`);
    document.body.innerHTML = `<table>${rows.join('')}`;
  }));
  console.log('ready');
}

main(process.argv.slice(2));
