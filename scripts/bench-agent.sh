#!/usr/bin/env bash
# Measures the agent beside nginx, HAProxy, Traefik and Go's own limiter and proxy. Each figure is the median of
# alternating rounds, with the quartiles in brackets. A wrong answer fails the run; a missed target does not.
#
#   scripts/bench-agent.sh [--quick] [PATTERN]
#
# --quick measures each row once. PATTERN picks benchmarks by name, such as Decision or Proxy.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
. scripts/tools.sh

quick=false
if [ "${1:-}" = --quick ]; then
	quick=true
	shift
fi
scripts/interop/front.sh
scripts/interop/fleet.sh

CGO_ENABLED=0 go build -o bin/weir ./cmd/weir
CGO_ENABLED=0 go test -c -tags bench -o bin ./cmd/weir/e2e/speed

go version
/usr/sbin/nginx -v
/usr/sbin/haproxy -v | sed -n 1p
"$WEIR_TOOLS"/traefik/bin/traefik version | sed -n 's/^Version: */Traefik /p'
"$WEIR_TOOLS"/valkey-server/bin/valkey-server --version
as_root env CI=true WEIR_BINARY="$PWD/bin/weir" WEIR_TOOLS="$WEIR_TOOLS" bin/speed.test -test.short="$quick" -test.run "^TestSpeed.*${1:-}"
