#!/usr/bin/env bash
# deb.sh BINARIES OUTPUT: packs the programs that are built in one directory into a package in another.
set -euo pipefail
binaries=$(realpath "${1:?}")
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
"$binaries/profctl" manual-pages "$share/man/man1"
gzip -9n "$share"/man/man1/*
completions() {
    "$binaries/profctl" completions "${@:2}" bash >"$share/bash-completion/completions/$1"
    "$binaries/profctl" completions "${@:2}" zsh >"$share/zsh/vendor-completions/_$1"
    "$binaries/profctl" completions "${@:2}" fish >"$share/fish/vendor_completions.d/$1.fish"
}
completions profctl
completions profiler-agent --for-agent

# dpkg-shlibdeps wants a source package around it.
install -D /dev/null "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O root/usr/bin/* 2>/dev/null)
size=$(du -sk "$root" | cut -f 1)
install -D -t "$root/DEBIAN" deploy/debian/{postinst,prerm}
echo /etc/profiler/agent.yaml >"$root/DEBIAN/conffiles"
sed -e "s|@VERSION@|$("$binaries/profctl" --version | cut -d ' ' -f 2)|" \
    -e "s|@MAINTAINER@|${DEBFULLNAME:-$(id -un)} <${DEBEMAIL:-$(id -un)@localhost}>|" \
    -e "s|@SIZE@|$size|" -e "s~@LIBRARIES@~${libraries#*=}~" deploy/debian/control >"$root/DEBIAN/control"
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$output"
