#!/usr/bin/env bash
# Installs the front proxies that cmd/weir/e2e/front drives.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=scripts/tools.sh
. scripts/tools.sh

# Debian starts a server as it installs it, unless policy-rc.d says no. The tests start their own.
rule=/usr/sbin/policy-rc.d
for server in nginx haproxy; do
	[ ! -x /usr/sbin/$server ] || continue
	if [ ! -e $rule ]; then
		trap 'as_root rm -f $rule' EXIT
		printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin $rule
	fi
	from_debian $server
	as_root update-rc.d $server disable
done
from_conda traefik
from_conda caddy
