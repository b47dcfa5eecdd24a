#!/usr/bin/env bash
# Installs Chromium for the dashboard's tests, and Prometheus with promtool for the alerts and the Grafana queries.
set -euo pipefail
# shellcheck source=scripts/tools.sh
. "$(dirname "$0")/../tools.sh"

from_debian chromium fonts-dejavu-core fonts-inter

# Prometheus is only unpacked, since installing its package would start a server.
prefix=$WEIR_TOOLS/prometheus
if [ ! -e "$prefix/.complete" ]; then
	mkdir -p "$prefix"
	cd "$prefix"
	as_root apt-get -o DPkg::Lock::Timeout=300 update -qq
	apt-get -qq download prometheus
	# Later releases of Debian have promtool in a package of its own.
	if apt-cache show promtool >/dev/null 2>&1; then apt-get -qq download promtool; fi
	for package in ./*.deb; do dpkg-deb -x "$package" .; done
	rm ./*.deb
	touch .complete
fi
