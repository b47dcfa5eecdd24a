#!/bin/sh
# Starts nothing: only the operator knows weir's ports. An upgrade restarts a running agent, under a guard that stays on.
set -e
[ "$1" = configure ] || exit 0
getent group weir >/dev/null || groupadd --system weir
getent passwd weir >/dev/null || useradd --system --gid weir --home-dir /var/lib/weir --shell /usr/sbin/nologin weir
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	systemctl try-restart weir.service || echo "weir did not restart: see journalctl -u weir" >&2
fi
