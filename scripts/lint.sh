#!/usr/bin/env bash
# Checks the format of all code, and lints it with warnings denied.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo fmt --all --check
cargo clippy --locked --all-targets -- -D warnings
RUSTC_BOOTSTRAP=1 RUSTFLAGS='--cfg=bpf_target_arch="x86_64"' \
    cargo clippy --locked --package profiler-ebpf --target bpfel-unknown-none -Zbuild-std=core -- -D warnings

shellcheck .ci/run scripts/*.sh

cd tests/workloads
cppcheck --quiet --error-exitcode=1 --enable=warning,portability --inline-suppr ./*.c ./*.cpp
for source in *.rs; do
    rustfmt --check --edition 2024 "$source"
    clippy-driver --edition 2024 --emit metadata --out-dir ../../target/lint -D warnings "$source"
done
for source in *.go; do
    diff "$source" <(gofmt "$source")
    go vet "$source"
done
pyflakes3 ./*.py
javac -Xlint:all -Werror -d ../../target/lint ./*.java
echo '{"extends": "eslint:recommended", "env": {"node": true, "es2022": true}}' >../../target/lint/eslintrc.json
../../target/tools/node_modules/.bin/eslint --no-eslintrc --config ../../target/lint/eslintrc.json ./*.js
