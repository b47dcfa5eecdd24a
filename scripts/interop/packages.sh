#!/usr/bin/env bash
# Builds what cmd/weir/e2e/packages runs: this host's .deb in dist/, and weir from a fresh clone.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=scripts/tools.sh
. scripts/tools.sh
from_debian systemd procps
scripts/package.sh "$(go env GOHOSTARCH)"

rm -rf "$WEIR_TOOLS/clone"
git -c advice.detachedHead=false clone --quiet --depth 1 "file://$PWD" "$WEIR_TOOLS/clone"
make --silent -C "$WEIR_TOOLS/clone" build
