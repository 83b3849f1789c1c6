// One caller is optimised again and again, each time with another copy of a function inlined, whose number is the title.
// It needs --allow-natives-syntax and --expose-gc. With --single-threaded and --no-sparkplug, the same instructions soon land at the same address.
const fs = require('fs');
const vm = require('vm');

const native = (name) => new Function('target', `%${name}(target)`);
const [discard, forget, prepare, optimise] =
  ['DeoptimizeFunction', 'ClearFunctionFeedback', 'PrepareFunctionForOptimization', 'OptimizeFunctionOnNextCall'].map(native);

function caller(work, seed) {
  return work(seed) + 1;
}

function main() {
  fs.writeSync(1, 'ready\n');
  for (let number = 1000; ; number++) {
    process.title = `copy${number}`;
    const work = vm.runInThisContext(`(function inner${number}(seed) {
      for (let round = 0; round < 20000; round++) seed = (seed * 31 + (seed >>> 7)) | 0;
      return seed;
    })`);
    [work, caller].forEach(prepare);
    for (let round = 0; round < 3; round++) caller(work, round);
    optimise(caller);
    for (const until = Date.now() + 1300; Date.now() < until;) caller(work, 1);
    [work, caller].forEach(discard);
    forget(caller);
    globalThis.gc();
    globalThis.gc();
  }
}

native('NeverOptimizeFunction')(main);
main();
