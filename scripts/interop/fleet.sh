#!/usr/bin/env bash
# Installs the servers that the fleet's interop tests run.
set -euo pipefail
# shellcheck source=scripts/tools.sh
. "$(dirname "$0")/../tools.sh"

from_debian redis-server
from_conda valkey-server
