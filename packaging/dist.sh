#!/usr/bin/env bash
# Packs the programs in PROGRAMS, with their manuals, into a tarball and a .deb in OUT.
set -euo pipefail
[ $# = 2 ] || { echo "usage: $0 PROGRAMS OUT" >&2; exit 2; }
programs=$1 out=$2
here=$(dirname "$0")
export LC_ALL=C
umask 022

version=$("$programs/clickwit" --version | cut -d' ' -f2)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/root
usr=$root/usr
docs=$usr/share/doc/clickwit

install -D --strip -t "$usr/bin" "$programs/clickwit" "$programs/clickwit-udf"
others=$(readelf --dynamic "$usr"/bin/* | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' |
    grep -Ev '^(lib(c|m|dl|rt|pthread)\.so|ld-linux)' || true)
[ -z "$others" ] || { echo "the programs need more than the C library:" $others >&2; exit 1; }
glibc=$(readelf --version-info "$usr"/bin/* | grep -o 'GLIBC_[0-9.]\+' | cut -d_ -f2 | sort -V | tail -n 1)

"$programs/clickwit" manuals "$usr/share"
gzip -9n "$usr"/share/man/man1/*
install -D -m 644 -t "$usr/lib/systemd/system" "$here"/*.service
install -D -m 644 -t "$usr/lib/sysusers.d" "$here/clickwit.conf"
install -D -m 644 -t "$docs/examples" "$here/../udf_configs/clickwit.toml"
for part in "$here"/../{*.md,docs,sql,udf_configs}; do
    [ ! -e "$part" ] || cp -r --no-preserve=mode "$part" "$docs"
done

mkdir -p "$out"
name=clickwit-$version-linux-$(uname -m)
tar --create --gzip --file "$out/$name.tar.gz" --directory "$root" --owner 0 --group 0 --sort name \
    --transform "s,^usr,$name," usr
echo "$out/$name.tar.gz needs glibc $glibc or later"

command -v dpkg-deb >/dev/null || { echo "the .deb needs dpkg-deb" >&2; exit 1; }
architecture=$(dpkg --print-architecture)
install -D -t "$root/DEBIAN" "$here/postinst"
cat >"$root/DEBIAN/control" <<END
Package: clickwit
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-clickwit}${DEBEMAIL:+ <$DEBEMAIL>}
Installed-Size: $(du -sk "$usr" | cut -f1)
Depends: libc6 (>= $glibc)
Recommends: ca-certificates
Section: database
Priority: optional
Description: full-text search for ClickHouse
 Searches a ClickHouse table from SQL, with misspelt words, phrases and ranking, through a
 built-in index or Quickwit, Elasticsearch, OpenSearch or RediSearch.
 Run "clickwit install" after installing or upgrading this package.
END
deb=$out/clickwit_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$deb" >/dev/null
echo "$deb"
