#!/usr/bin/env bash
# Runs the agent on a bundled workload, shows `profctl top`, and writes a flame graph.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
started=()
clean_up() {
    kill "${started[@]}" 2>/dev/null || true
    wait
    rm -rf "$scratch"
}
trap clean_up EXIT

gcc -O2 -g -o "$scratch/split" tests/workloads/split.c
"$scratch/split" &
workload=$!
started+=("$workload")

target/release/profiler-agent --config /dev/null --log-level warn --socket "$scratch/agent.sock" --data-dir "$scratch/data" --pid "$workload" &
started+=($!)
echo "Sampling process $workload, in which two functions share the CPU 3:1, for five seconds."
sleep 5

export PROFCTL_AGENT=unix:$scratch/agent.sock
printf '\n$ profctl top --pid %s\n' "$workload"
target/release/profctl top --pid "$workload" --once --sort total -n 10
printf '\n$ profctl export --pid %s -o flamegraph.svg\n' "$workload"
target/release/profctl export --pid "$workload" -o flamegraph.svg
