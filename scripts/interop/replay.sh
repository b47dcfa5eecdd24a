#!/usr/bin/env bash
# Installs nginx, Caddy and Traefik, whose logs cmd/weir/e2e/replay reads. They are the front proxies' tests' too.
set -euo pipefail
exec "$(dirname "$0")/front.sh"
