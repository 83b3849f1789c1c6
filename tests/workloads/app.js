// app.js SECONDS: JavaScript that calls the Rust addon beside it.
const addon = require('./addon.node');

function crunchInJs(rounds) {
  let sum = 0;
  for (let round = 0; round < rounds; round++) sum = (sum * 31 + round) | 0;
  return sum;
}

function callTheAddon() {
  addon.crunch();
  return crunchInJs(2e6);
}

while (process.cpuUsage().user < process.argv[2] * 1e6) callTheAddon();
