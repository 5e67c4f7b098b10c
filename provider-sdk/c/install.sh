#!/bin/sh
# Builds the C library, and installs it with its headers and pkg-config file.
#
#   install.sh [PREFIX]     The default is /usr/local. DESTDIR and CARGO are honoured.
set -eu

prefix=$(realpath -ms "${1:-/usr/local}")
root=${DESTDIR:-}$prefix
here=$(dirname "$(realpath "$0")")
cargo() { command "${CARGO:-cargo}" "$@"; }

version=$(cargo pkgid --manifest-path "$here/Cargo.toml" | sed 's/.*[@#]//')
# Sites are compiled into programs, and before 1.0 any minor version may change them.
soname=libfxtrace.so.${version%.*}

messages=$(cargo rustc --release --manifest-path "$here/Cargo.toml" --crate-type staticlib,cdylib \
    --message-format json-render-diagnostics -- -C "link-arg=-Wl,-soname,$soname")
built=$(printf '%s\n' "$messages" | sed -n 's|.*"\([^"]*\)/libfxtrace_c\.a".*|\1|p')

install -d "$root/include" "$root/lib/pkgconfig"
install -m 644 "$here/include/fxtrace.h" "$here/include/fxtrace.hpp" "$root/include"
install -m 644 "$built/libfxtrace_c.a" "$root/lib/libfxtrace.a"
install -m 755 "$built/libfxtrace_c.so" "$root/lib/$soname"
ln -sf "$soname" "$root/lib/libfxtrace.so"
sed "s|@PREFIX@|$prefix|; s|@VERSION@|$version|" "$here/fxtrace.pc.in" >"$root/lib/pkgconfig/fxtrace.pc"
echo "installed fxtrace $version in $root"
