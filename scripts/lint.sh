#!/usr/bin/env bash
# Checks the format of all code, and lints it with warnings denied.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo fmt --all --check
shellcheck .ci/run scripts/*.sh deploy/debian/{postinst,prerm}

# In the profile of the build, so that build scripts and macros are compiled once.
cargo clippy --release --locked --all-targets -- -D warnings
for architecture in x86_64 aarch64; do
    RUSTC_BOOTSTRAP=1 RUSTFLAGS="--cfg=bpf_target_arch=\"$architecture\"" cargo clippy --locked --package profiler-ebpf \
        --target bpfel-unknown-none --target-dir "target/lint/$architecture" -Zbuild-std=core -- -D warnings
done
# This also shows that the arm64 build compiles, with its BPF programs.
cargo clippy --release --locked --target aarch64-unknown-linux-gnu -- -D warnings

diff tests/collector/main.go <(gofmt tests/collector/main.go)
# An older Go cannot load its modules.
(cd tests/collector && if GOTOOLCHAIN=local go list -m >/dev/null 2>&1; then CGO_ENABLED=0 go vet -gcflags='all=-N -l' .; fi)

eslint() { target/tools/node_modules/.bin/eslint --no-eslintrc --config scripts/eslint.json "$@"; }
eslint --env browser profctl/web/*.js
eslint --env node tests/workloads/*.js
target/tools/node_modules/.bin/tsc --noEmit --allowJs --checkJs --strict --target es2022 --module es2022 --typeRoots none profctl/web/*.js

pyflakes3 docs/*.py
mypy --strict --cache-dir target/lint docs/*.py

cd tests/workloads
cppcheck --quiet --error-exitcode=1 --enable=warning,portability --suppress=allocaCalled ./*.c ./*.cpp
for source in *.rs; do
    rustfmt --check --edition 2024 "$source"
    clippy-driver --edition 2024 --emit metadata --out-dir ../../target/lint -D warnings "$source"
done
for source in *.go; do
    diff "$source" <(gofmt "$source")
    go vet "$source"
done
pyflakes3 ./*.py
php -l chain.php >/dev/null
rubocop --lint --format quiet --cache false ./*.rb
javac -Xlint:all -Werror -d ../../target/lint ./*.java
