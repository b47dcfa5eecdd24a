#!/usr/bin/env bash
# Installs the front proxies that cmd/weir/e2e/front drives.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=scripts/tools.sh
. scripts/tools.sh
from_debian nginx haproxy
from_conda traefik
from_conda caddy
