#!/usr/bin/env bash
# Times the XDP guard beside xdp-filter and nftables, and the agent under a flood with XDP and without.
# Each figure is the median of alternating rounds, with the quartiles in brackets. A wrong verdict fails the run; a
# missed target does not.
#
#   scripts/bench-xdp.sh [--quick] [PATTERN]
#
# --quick measures each row once. PATTERN picks benchmarks by name, such as OneSource or Flood.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
. scripts/tools.sh

quick=false
if [ "${1:-}" = --quick ]; then
	quick=true
	shift
fi
if [ $# -gt 1 ] || [[ ${1:-} == -* ]]; then
	echo "usage: $0 [--quick] [PATTERN]" >&2
	exit 2
fi
from_debian xdp-tools nftables

built=$(mktemp -d)
trap 'rm -rf "$built"' EXIT
CGO_ENABLED=0 go build -o bin/weir ./cmd/weir
go test -c -tags bench -o "$built" ./loader ./cmd/weir/e2e/guard

echo "$(lscpu | sed -n 's/^Model name: *//p'), $(nproc) cores, Linux $(uname -r), xdp-tools $(dpkg-query -W -f '${Version}' xdp-tools)"
for benchmarks in "$built"/loader.test "$built"/guard.test; do
	# xdp-filter pins its maps in /sys/fs/bpf, so it gets one that ends with the run.
	as_root unshare --mount sh -c 'mount -t bpf bpf /sys/fs/bpf && exec "$@"' sh \
		env CI=true WEIR_BINARY="$PWD/bin/weir" "$benchmarks" -test.short="$quick" -test.run "^TestSpeed.*${1:-}"
done
