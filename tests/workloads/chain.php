<?php
// chain.php MODE: it prints a line, and spends its time in outer, middle and leaf until it is killed.
// With "fiber" a fiber does that, and with "blocked" leaf sleeps. As a web page it ends after 20 ms.

function leaf(int $seed, bool $blocks): int {
    if ($blocks) sleep(600);
    for ($round = 0; $round < 200000; $round++) $seed = ($seed * 31 + $round) % 1000003; // the hot loop
    return $seed;
}

class Steps {
    public static function middle(int $seed, bool $blocks): int {
        return leaf($seed, $blocks) + 1; // the call of leaf
    }
}

function outer(bool $blocks): array {
    return array_map(fn ($seed) => Steps::middle($seed, $blocks), [1, 2]);
}

function spin(float $seconds, bool $blocks): void {
    for ($end = microtime(true) + $seconds; microtime(true) < $end;) outer($blocks);
}

echo "ready\n";
$mode = $argv[1] ?? 'page';
if ($mode === 'fiber') (new Fiber(fn () => spin(600, false)))->start();
spin($mode === 'page' ? 0.02 : 600, $mode === 'blocked');
