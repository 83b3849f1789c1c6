// chain.js MODE: it prints a line once it is warm, and runs until it is killed.
// With "plain" it spends its time in outer, 中间 and leaf, and with "worker" a worker does.
// With "blocked" it waits in leaf. With "deep" it runs below 40 calls.
// With "churn" it runs copies of one script with other numbers in their names, and takes each number as its title. "slow-churn" runs each for 1.3 s.
const fs = require('fs');
const vm = require('vm');
const { Worker, isMainThread } = require('worker_threads');

const mode = isMainThread ? process.argv[2] : 'plain';
let blocks = false;

function leaf(seed) {
  if (blocks) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
  for (let round = 0; round < 20000; round++) seed = (seed * 31 + (seed >>> 7)) | 0; // the hot loop
  return seed;
}

const steps = {};
steps.中间 = function (seed) {
  return leaf(seed) + 1; // the call of leaf
};

function outer(seed) {
  return steps.中间(seed) + 1;
}

function descend(depth, seed) {
  return depth === 0 ? leaf(seed) : descend(depth - 1, seed) + 1;
}

function spin(until) {
  for (let seed = 0; Date.now() < until;) for (let round = 0; round < 20; round++) seed = outer(seed);
}

function runCopy(count, milliseconds) {
  const number = 1000 + (count % 9000);
  process.title = `copy${number}`;
  const work = vm.runInThisContext(`(() => {
    function inner${number}(seed) {
      const garbage = [];
      for (let round = 0; round < 100; round++) garbage.push(seed + round);
      return garbage[7];
    }
    return function outer${number}(seed) { return inner${number}(seed) + 1; };
  })() // ${count}`, { filename: `copy${number}.js` });
  // The last rounds have a type that the compiler has not seen.
  for (let round = 0; round < 5000 * (1 + (count % 8)); round++) work(round);
  for (let round = 0; round < 300; round++) work(round + 0.5);
  for (const until = Date.now() + milliseconds; Date.now() < until;) for (let round = 0; round < 300; round++) work(round);
}

function churn(milliseconds) {
  require('v8').setFlagsFromString('--expose-gc');
  const collect = vm.runInNewContext('gc');
  for (let count = 0; ; count++) {
    runCopy(count, milliseconds);
    if (count % 2 === 0 || milliseconds > 0) collect();
  }
}

function main() {
  if (mode === 'worker') return new Worker(__filename);
  spin(Date.now() + 500);
  fs.writeSync(1, 'ready\n');
  blocks = mode === 'blocked';
  if (mode.endsWith('churn')) churn(mode === 'churn' ? 0 : 1300);
  if (mode !== 'deep') spin(Infinity);
  for (let seed = 0; ;) seed = descend(38, seed);
}

main();
