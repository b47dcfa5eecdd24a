#!/usr/bin/env bash
# Runs the linters, and checks that what is generated and committed matches its source.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
. scripts/tools.sh
from_debian shellcheck clang-format-19
from_conda golangci-lint

go vet -tags interop,soak,bench,bonding ./...
"$WEIR_TOOLS/golangci-lint/bin/golangci-lint" run
git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck --external-sources
git ls-files -z 'bpf/*.[ch]' | xargs -0 clang-format-19 --dry-run --Werror

generated() { sha256sum loader/*_bpfel*; }
before=$(generated)
scripts/generate.sh
if [ "$(generated)" != "$before" ]; then
	echo "the BPF objects in loader/ did not match bpf/: commit what 'make generate' has just written" >&2
	exit 1
fi
