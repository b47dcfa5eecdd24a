# shellcheck shell=bash
# Installers for the programs that checks, interop tests and benchmarks drive. Source this file.

WEIR_TOOLS=${WEIR_TOOLS:-$HOME/.cache/weir/tools}
export WEIR_TOOLS

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# from_debian PACKAGE... installs those that are missing. A server is neither started nor enabled: tests run their own.
from_debian() {
	local package missing=()
	for package; do
		dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
	done
	[ ${#missing[@]} -gt 0 ] || return 0
	if ! command -v apt-get >/dev/null; then
		echo "cannot install ${missing[*]}: apt-get is missing" >&2
		return 1
	fi
	as_root apt-get -o DPkg::Lock::Timeout=300 update -qq
	without_services as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get -o DPkg::Lock::Timeout=300 install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
	for package in "${missing[@]}"; do
		[ ! -e "/etc/init.d/$package" ] || as_root update-rc.d "$package" disable
	done
}

# without_services COMMAND... runs it under a rule that keeps Debian from starting the servers that it installs.
without_services() (
	rule=/usr/sbin/policy-rc.d
	if [ ! -e $rule ]; then
		trap 'as_root rm -f $rule' EXIT
		printf '#!/bin/sh\nexit 101\n' | as_root tee $rule >/dev/null
		as_root chmod 755 $rule
	fi
	"$@"
)

# from_conda PACKAGE[=VERSION] installs it from conda-forge; its programs are then in $WEIR_TOOLS/PACKAGE/bin.
from_conda() {
	local prefix=$WEIR_TOOLS/${1%%=*}
	[ ! -e "$prefix/.complete" ] || return 0
	if ! command -v micromamba >/dev/null; then
		echo "cannot install $1: micromamba is missing (https://mamba.readthedocs.io)" >&2
		return 1
	fi
	micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$1" >/dev/null
	touch "$prefix/.complete"
}
