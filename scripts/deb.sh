#!/usr/bin/env bash
# deb.sh BINARIES OUTPUT [PROFCTL]: packs the programs that are built in one directory into a package in another.
# For another architecture, PROFCTL is one that runs here and writes the manual pages.
set -euo pipefail
binaries=$(realpath "${1:?}")
profctl=$(realpath "${3:-$binaries/profctl}")
mkdir -p "${2:?}"
output=$(realpath "$2")
cd "$(dirname "$0")/.."
umask 022

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
share=$root/usr/share

install -D -t "$root/usr/bin" "$binaries/profctl" "$binaries/profiler-agent"
install -D -m 644 -t "$root/lib/systemd/system" deploy/profiler-agent.service
install -D -m 644 deploy/profiler.sysusers "$root/usr/lib/sysusers.d/profiler.conf"
install -D -m 644 -t "$root/etc/profiler" deploy/agent.yaml
install -D -m 644 -t "$share/doc/profiler" README.md
install -D -m 644 -t "$share/doc/profiler/docs" docs/*.*
install -D -m 644 -t "$share/doc/profiler/docs/commands" docs/commands/*
install -D -m 644 -t "$share/doc/profiler/proto/profiler/v1" proto/profiler/v1/*.proto

mkdir -p "$share"/{man/man1,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}
"$profctl" manual-pages "$share/man/man1"
gzip -9n "$share"/man/man1/*
completions() {
    "$profctl" completions "${@:2}" bash >"$share/bash-completion/completions/$1"
    "$profctl" completions "${@:2}" zsh >"$share/zsh/vendor-completions/_$1"
    "$profctl" completions "${@:2}" fish >"$share/fish/vendor_completions.d/$1.fish"
}
completions profctl
completions profiler-agent --for-agent

if readelf -h "$binaries/profctl" | grep -q AArch64; then architecture=arm64; else architecture=amd64; fi
glibc=$(readelf -V "$root"/usr/bin/* | grep -o 'GLIBC_[0-9.]*' | cut -d _ -f 2 | sort -V | tail -n 1)
size=$(du -sk "$root" | cut -f 1)
install -D -t "$root/DEBIAN" deploy/debian/{postinst,prerm}
echo /etc/profiler/agent.yaml >"$root/DEBIAN/conffiles"
sed -e "s|@VERSION@|$("$profctl" --version | cut -d ' ' -f 2)|" \
    -e "s|@MAINTAINER@|${DEBFULLNAME:-$(id -un)} <${DEBEMAIL:-$(id -un)@localhost}>|" \
    -e "s|@SIZE@|$size|" -e "s|@ARCHITECTURE@|$architecture|" -e "s|@GLIBC@|$glibc|" deploy/debian/control >"$root/DEBIAN/control"
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$output"
