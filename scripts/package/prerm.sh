#!/bin/sh
# The guard outlives the agent, and after this nothing would be left to take it off.
set -e
[ "$1" = remove ] || exit 0
[ ! -d /run/systemd/system ] || systemctl disable --now weir-proxy.socket weir-check.socket weir.service
for interface in /sys/class/net/*/; do
	# It fails, and changes nothing, where the program is another owner's.
	weir unload --interface "$(basename "$interface")" | grep 'no longer' || true
done
[ ! -d /run/systemd/system ] || systemctl stop run-weir-bpf.mount
