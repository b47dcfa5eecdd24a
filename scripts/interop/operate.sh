#!/usr/bin/env bash
# Installs Chromium for the dashboard's test, and Prometheus with promtool for the alerts and the Grafana queries.
set -euo pipefail
# shellcheck source=scripts/tools.sh
. "$(dirname "$0")/../tools.sh"

from_debian chromium fonts-dejavu-core
from_conda prometheus
