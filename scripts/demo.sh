#!/usr/bin/env bash
# Runs the agent on a bundled service that stalls once, explains the stall, and writes a flame graph.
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

gcc -O2 -g -o "$scratch/service" tests/workloads/service.c
{ sleep 3 && echo sleep; } | "$scratch/service" pool 40 3 >/dev/null &
workload=$!
started+=("$workload")

target/release/profiler-agent --config /dev/null --log-level warn --socket "$scratch/agent.sock" --data-dir "$scratch/data" --pid "$workload" &
started+=($!)
echo "Watching process $workload, a service that is about to stall, for six seconds."
sleep 6

export PROFCTL_AGENT=unix:$scratch/agent.sock
printf '\n$ profctl stalls\n'
target/release/profctl stalls
printf '\n$ profctl top --pid %s --once -n 5\n' "$workload"
target/release/profctl top --pid "$workload" --once -n 5
printf '\n$ profctl export --pid %s -o flamegraph.svg\n' "$workload"
target/release/profctl export --pid "$workload" -o flamegraph.svg
