#!/bin/sh
set -e
[ "$1" != purge ] || rm -rf /var/lib/weir /var/log/weir
[ ! -d /run/systemd/system ] || systemctl daemon-reload
