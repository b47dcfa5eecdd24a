#!/usr/bin/env bash
# Compiles bpf/ and writes the objects and their Go bindings to loader/. The same C gives the same bytes anywhere.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
. scripts/tools.sh
from_debian clang-19 llvm-19 libbpf-dev linux-libc-dev

# compile NAME SOURCE BPF2GO-OPTION... Little-endian BPF serves amd64 and arm64 alike.
compile() {
	local name=$1 source=$2
	shift 2
	go tool bpf2go -go-package loader -target bpfel -cc clang-19 -strip llvm-strip-19 "$@" "$name" "$source" -- \
		-mcpu=v3 -Wall -Wextra -Wno-unused-parameter -Werror -idirafter "/usr/include/$(uname -m)-linux-gnu"
}

cd loader
shared=(address cap command count listing outcome pace reason route table term verb word)
compile bpf ../bpf/weir.c "${shared[@]/#/-type=}"
compile probe ../bpf/testing/probe.c -output-suffix _test -no-global-types -type request -type connection
