#!/usr/bin/env bash
# postgresql-symbols.sh TOOLS: builds the installed PostgreSQL again from Debian's source, and keeps it with its
# symbols in that directory. Debian's builds are reproducible, so it has the same functions at the same addresses.
# apt gets a state of its own, so the host's is left alone.
set -euo pipefail
tools=$(realpath "${1:?}")

work=$(mktemp -d -p "$tools")
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{lists/partial,cache,sources}
sed 's/^Types: deb$/Types: deb-src/' /etc/apt/sources.list.d/debian.sources >"$work/sources/debian.sources"
options=(-o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$work/sources" -o "Dir::State::Lists=$work/lists"
    -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1)
cd "$work"
apt-get "${options[@]}" update -qq
apt-get "${options[@]}" source -qq "postgresql-15=$(dpkg-query -W -f '${Version}' postgresql-15)" >/dev/null
cd postgresql-15-*/

# The flags are those of Debian's build, less one that only a newer autoconf knows.
flags=$(/usr/lib/postgresql/15/bin/pg_config --configure | sed "s|'--runstatedir=/run'||")
mkdir build
cd build
xargs ../configure <<<"$flags --disable-tap-tests --without-perl --without-python --without-tcl" >/dev/null
MAKELEVEL=0 make -s -j "$(nproc)" -C src/backend generated-headers >/dev/null
make -s -j "$(nproc)" -C src/backend with_llvm=no COPT="-g0 -ffile-prefix-map=${PWD%/build}=." all
install -D src/backend/postgres "$tools/postgresql-symbols/postgres"
