#!/usr/bin/env bash
# Runs the guard's tests on Linux 6.1, the oldest that weir supports, whose verifier refuses code that later ones take.
# Run it after a change to bpf/. It emulates an amd64 machine with Debian 12's kernel, and takes some minutes.
#
#   scripts/test-oldest-kernel.sh [PATTERN]
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
. scripts/tools.sh
from_debian qemu-system-x86 busybox-static cpio

kernel=$WEIR_TOOLS/linux-6.1
if [ ! -e "$kernel/.complete" ]; then
	package=$(apt-cache search --names-only '^linux-image-6\.1\.0-[0-9]+-cloud-amd64-unsigned$' | sort -V | tail -n 1)
	mkdir -p "$kernel"
	(cd "$kernel" && apt-get download "${package%% *}" && dpkg-deb --extract ./*.deb . && touch .complete)
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
mkdir -p "$root"/{bin,dev,modules,proc,project,run,sys,tmp}
cp /bin/busybox "$root"
cp -r go.mod configs "$root/project"
export CGO_ENABLED=0 GOARCH=amd64
go build -ldflags='-s -w' -o "$root/weir" ./cmd/weir
go test -c -tags bonding -ldflags='-s -w' -o "$root" ./loader ./cmd/weir/e2e/guard

modules=(llc stp bridge tls bonding veth tun) # each after those that it needs
for module in "${modules[@]}"; do
	find "$kernel" -name "$module.ko" -exec cp {} "$root/modules" \;
done
printf '%s' "${1:-}" >"$root/pattern"
cat >"$root/init" <<INIT
#!/busybox sh
/busybox --install -s /bin
mount -t proc proc /proc && mount -t sysfs sysfs /sys && mount -t devtmpfs dev /dev && chmod 1777 /tmp
for module in ${modules[*]}; do insmod /modules/\$module.ko; done
cd /project && export CI=true WEIR_BINARY=/weir
run() { "\$1" -test.short -test.timeout 1h -test.run "\$(cat /pattern)"; }
run /loader.test && run /guard.test && echo "all passed on Linux \$(uname -r)"
poweroff -f
INIT
chmod 755 "$root" "$root/init"
(cd "$root" && find . | cpio --create --format newc --quiet) >"$work/initrd"

qemu-system-x86_64 -m 2048 -nodefaults -display none -serial stdio -no-reboot -kernel "$kernel"/boot/vmlinuz-* \
	-initrd "$work/initrd" -append 'console=ttyS0 quiet panic=-1 mitigations=off' </dev/null | tee "$work/console"
grep -q '^all passed' "$work/console"
