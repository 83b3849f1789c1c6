#!/usr/bin/env bash
# Installs what is missing for `build`, `deb`, `cross`, `test`, `test-arm64` or `bench`, on Debian 12 with rustup.
# Debian packages go to the system, bpf-linker to cargo's directory, and the rest to target/tools.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly purpose=${1:?usage: setup.sh build|deb|cross|test|test-arm64|bench}
readonly tools=$PWD/target/tools

say() { echo "setup: $*" >&2; }

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

index_is_fresh=false
refresh_index() {
    $index_is_fresh || as_root apt-get update -qq
    index_is_fresh=true
}

packages() {
    local name missing=()
    for name in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] || missing+=("$name")
    done
    ((${#missing[@]})) || return 0
    say "installing Debian packages: ${missing[*]}"
    refresh_index
    # The tests start servers of their own. Debian would also start each as a system service.
    local policy=/usr/sbin/policy-rc.d status=0
    if [[ -e $policy ]]; then policy=; else printf '#!/bin/sh\nexit 101\n' | as_root install /dev/stdin "$policy"; fi
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null || status=$?
    [[ -z $policy ]] || as_root rm "$policy"
    return "$status"
}

rust() {
    if ! rustc --version >/dev/null 2>&1; then
        say "installing the Rust toolchain of rust-toolchain.toml"
        rustup toolchain install
    fi
    local sysroot
    sysroot=$(rustc --print sysroot)
    [[ ! -d $sysroot/lib/rustlib/src/rust/library ]] || return 0
    say "installing rust-src, from which BPF's core library is built"
    if ! rustup component add rust-src; then
        say "rustup could not; taking it from conda-forge"
        micromamba create -q -y -p "$tools/rust-src" -c conda-forge --no-deps "rust-src=$(rustc --version | cut -d' ' -f2)"
        cp -r "$tools/rust-src/lib/rustlib/src" "$sysroot/lib/rustlib/"
    fi
}

linker() {
    ! command -v bpf-linker >/dev/null || return 0
    packages llvm-22-dev libpolly-22-dev
    say "building bpf-linker (about two minutes)"
    PATH=$(llvm-config-22 --bindir):$PATH \
        cargo install -q bpf-linker --version 0.13.0 --locked --no-default-features --features llvm-22
}

# Unpacks the newest Debian kernel of a series, without installing it.
guest_kernel() {
    local series=$1 package
    local directory=$tools/linux-$series
    [[ ! -d $directory ]] || return 0
    refresh_index
    package=$(apt-cache search --names-only "^linux-image-${series//./\\.}\.[0-9].*-cloud-amd64$" | cut -d' ' -f1 | sort -V | tail -n 1)
    say "unpacking $package, to boot in tests"
    rm -rf "$directory.partial"
    mkdir -p "$directory.partial"
    (cd "$directory.partial" && apt-get download -qq "$package" 2>/dev/null && dpkg-deb -x ./*.deb . && rm ./*.deb && mv boot/vmlinuz-* vmlinuz)
    mv "$directory.partial" "$directory"
}

# Debian has one version of each runtime. Without micromamba the tests of the others say that they are skipped.
from_conda() {
    if [[ -d $tools/$1/bin ]] || ! command -v micromamba >/dev/null; then return 0; fi
    say "installing $2 from conda-forge"
    micromamba create -q -y -p "$tools/$1" -c conda-forge "$2" >/dev/null
}

# Debian's Go is too old for it. Without a newer one its test says that it is skipped.
collector() {
    [[ ! -x $tools/bin/otelcol ]] || return 0
    local go=go
    if ! (cd tests/collector && GOTOOLCHAIN=local go list -m >/dev/null 2>&1); then
        from_conda go go-nocgo
        go=$tools/go/bin/go
        [[ -x $go ]] || return 0
    fi
    say "building an OpenTelemetry Collector (about two minutes)"
    (cd tests/collector && CGO_ENABLED=0 "$go" build -gcflags='all=-N -l' -ldflags='-s -w' -o "$tools/bin/otelcol" .)
}

cross_compiler() {
    packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    [[ -d $(rustc --print target-libdir --target aarch64-unknown-linux-gnu) ]] || rustup target add aarch64-unknown-linux-gnu
}

arm64_tools() {
    packages cpio qemu-system-arm
    command -v go >/dev/null || packages golang-go
    command -v javac >/dev/null || packages default-jdk-headless
    [[ -d $tools/arm64-root ]] || say "unpacking Debian's arm64 kernels and programs, to run in guests"
    mkdir -p "$tools"
    scripts/arm64-root.sh "$tools"
}

test_tools() {
    if ! cargo clippy --version >/dev/null 2>&1 || ! cargo fmt --version >/dev/null 2>&1; then
        say "installing clippy and rustfmt"
        rustup component add clippy rustfmt
    fi
    packages bpftrace busybox-static chromium cpio cppcheck curl debuginfod dwz e2fsprogs g++ linux-perf lld musl-tools mypy \
        iproute2 nginx-light openssl postgresql-15 procps prometheus protobuf-compiler pyflakes3 python3 python3-protobuf \
        qemu-system-x86 redis-server redis-tools runc shellcheck strace systemd tmux wrk xz-utils \
        heaptrack libfcgi-bin libgoogle-perftools-dev libjemalloc-dev libmimalloc-dev \
        php8.2-cli php8.2-fpm python3-gevent rubocop ruby3.1
    command -v go >/dev/null || packages golang-go
    command -v npm >/dev/null || packages nodejs npm
    command -v javac >/dev/null || packages default-jdk-headless
    for minor in 9 10 11 12 13 14; do from_conda "python3.$minor" "python=3.$minor"; done
    from_conda python3.14t python-freethreading=3.14
    for major in 11 21 25; do from_conda "java$major" "openjdk=$major"; done
    for major in 18 22 24; do from_conda "node$major" "nodejs=$major"; done
    for version in 3.2 3.3 3.4 4.0; do from_conda "ruby$version" "ruby=$version"; done
    from_conda php8.5 php=8.5
    from_conda py-spy py-spy
    # Profile-guided builds need Go 1.21.
    (($(go env GOVERSION | cut -d. -f2 | grep -o '^[0-9]*') >= 21)) || from_conda go go-nocgo
    if [[ ! -x $tools/node_modules/.bin/tsc ]]; then
        say "installing eslint, TypeScript and Playwright"
        npm install --silent --no-audit --no-fund --prefix "$tools" eslint@8 typescript@5 playwright-core@1
    fi
    if [[ ! -x $tools/bin/grpcurl ]]; then
        say "building grpcurl"
        # A version that Debian's Go can build. The flags are the Collector's, so the two share compiled packages.
        CGO_ENABLED=0 GOBIN=$tools/bin go install -gcflags='all=-N -l' github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.8.9
    fi
    if [[ ! -d $tools/kubernetes-validate ]]; then
        say "installing kubernetes-validate, which has the schemas of Kubernetes"
        python3 -m pip --version >/dev/null 2>&1 || packages python3-pip
        python3 -m pip install -q --root-user-action ignore --target "$tools/kubernetes-validate" 'kubernetes-validate==1.*'
    fi
    collector
    guest_kernel 6.1
    guest_kernel 6.12
}

bench_tools() {
    packages composer php-codesniffer python3-uvicorn time unzip
    if [[ ! -d $tools/async-profiler ]]; then
        say "fetching async-profiler from Maven Central, to compare with"
        command -v mvn >/dev/null || packages maven
        mvn -q dependency:copy -Dartifact=tools.profiler:async-profiler:4.6 -DoutputDirectory="$tools"
        unzip -q "$tools/async-profiler-4.6.jar" 'linux-*' -d "$tools/async-profiler"
    fi
    if [[ ! -d $tools/postgresql-symbols ]]; then
        packages bison clang dpkg-dev flex libicu-dev libkrb5-dev libldap2-dev liblz4-dev libpam0g-dev libreadline-dev libselinux1-dev \
            libssl-dev libsystemd-dev libxml2-dev libxslt1-dev libzstd-dev llvm-dev pkg-config systemtap-sdt-dev uuid-dev
        say "building PostgreSQL with its symbols, to compare with (a few minutes)"
        scripts/postgresql-symbols.sh "$tools"
    fi
    if [[ ! -x $tools/bin/probee ]]; then
        say "building profile-bee, to compare with (a few minutes)"
        cargo install -q profile-bee --version 0.3.13 --locked --no-default-features --root "$tools"
    fi
}

packages ca-certificates gcc libc6-dev make
rust
linker
case $purpose in
    cross) cross_compiler ;;
    deb) packages binutils dpkg ;;
    test) cross_compiler; test_tools ;;
    test-arm64) cross_compiler; arm64_tools ;;
    bench) test_tools; bench_tools ;;
esac
