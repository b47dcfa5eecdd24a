#!/usr/bin/env bash
# Installs the programs that cmd/weir/e2e/fargate and cmd/weir/e2e/demo drive.
set -euo pipefail
# shellcheck source=scripts/tools.sh
. "$(dirname "$0")/../tools.sh"

from_debian awscli curl
from_conda etcd
from_conda kubernetes-server
