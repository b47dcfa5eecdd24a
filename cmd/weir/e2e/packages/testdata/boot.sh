#!/bin/sh
# Boots systemd on a throw-away copy of this host. Run it in new mount, PID, cgroup, UTS, IPC and network namespaces.
# Usage: boot.sh EMPTY-FOLDER FOLDER-TO-HIDE
set -eu
[ $$ = 1 ]
mount --make-rprivate /
mount -t tmpfs tmpfs "$1"
cd "$1"
mkdir upper work root
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work overlay root
cd root
[ ! -d ".$2" ] || mount -t tmpfs -o ro tmpfs ".$2"
for folder in run tmp dev etc/systemd/system; do mount -t tmpfs -o mode=755 tmpfs $folder; done
chmod 1777 tmp
for device in null zero full random urandom tty; do cp -a /dev/$device dev/; done
mkdir dev/pts dev/shm
mount -t devpts -o newinstance devpts dev/pts
ln -s pts/ptmx dev/ptmx
mount -t proc proc proc
# Of the kernel's settings, only the network's belong to a namespace.
mount --bind proc/sys proc/sys
mount --bind proc/sys/net proc/sys/net
mount -o remount,bind,ro proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
pivot_root . mnt
umount -l /mnt
mount --make-rshared /

# Nothing starts but the journal, and what a test asks for.
printf '[Unit]\nDefaultDependencies=no\nWants=systemd-journald.service\n' >etc/systemd/system/bare.target
for target in sysinit basic network-online local-fs; do
	printf '[Unit]\nDefaultDependencies=no\n' >etc/systemd/system/$target.target
done
rm -rf lib/systemd/system/*.wants lib/systemd/system-generators
ln -s /dev/null etc/systemd/system/systemd-journald-audit.socket
printf '[Journal]\nStorage=volatile\nReadKMsg=no\n' >etc/systemd/journald.conf

exec setpriv --bounding-set -sys_boot,-sys_module,-sys_time,-sys_rawio,-syslog,-audit_control \
	env -i container=weir-test /lib/systemd/systemd --unit=bare.target
