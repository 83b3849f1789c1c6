#!/usr/bin/env bash
# arm64-root.sh TOOLS: unpacks Debian's arm64 kernels and programs under that directory, for a guest to run.
# apt gets a state of its own, so the host's is left alone.
set -euo pipefail
tools=$(realpath "${1:?}")
[[ ! -d $tools/arm64-root ]] || exit 0

work=$(mktemp -d -p "$tools")
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{lists/partial,cache/archives/partial,root/usr/{bin,sbin,lib}}
touch "$work/status"
options=(-o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State::Lists=$work/lists"
    -o "Dir::State::status=$work/status" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1)
apt-get "${options[@]}" update -qq

# The second kernel has pages of 16 KiB. Debian has none with pages of 64 KiB.
for kernel in 6.1:cloud-arm64 6.12:arm64-16k; do
    series=${kernel%:*}
    package=$(apt-cache "${options[@]}" search --names-only "^linux-image-${series//./\\.}\.[0-9].*-${kernel#*:}$" | cut -d' ' -f1 | sort -V | tail -n 1)
    (cd "$work" && apt-get "${options[@]}" download -qq "$package" && dpkg-deb -x "$package"_*.deb "$series")
    install -D "$work/$series"/boot/vmlinuz-* "$tools/linux-$series-arm64/vmlinuz"
done

apt-get "${options[@]}" install -qq -y --download-only --no-install-recommends \
    binutils busybox-static dpkg libc6 libstdc++6 linux-perf nodejs openjdk-17-jre-headless php8.2-cli python3 ruby3.1 systemd
for directory in bin sbin lib; do ln -s "usr/$directory" "$work/root/$directory"; done
for package in "$work"/cache/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$work/root"
    # The guest's dpkg takes each for installed.
    { dpkg-deb -f "$package" Package Version Architecture Maintainer Description; printf 'Status: install ok installed\n\n'; } >>"$work/status"
done
install -D -m 644 -t "$work/root/var/lib/dpkg" "$work/status"
# A guest holds all of it in memory.
rm -rf "$work"/root/usr/share/{doc,locale,man,perl,zoneinfo} "$work"/root/usr/lib/aarch64-linux-gnu/gconv
# The guest starts only the units that a test gives it.
rm -r "$work"/root/usr/lib/systemd/system/*.wants
mv "$work/root" "$tools/arm64-root"
