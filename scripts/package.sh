#!/usr/bin/env bash
# Writes to dist/ a static binary and a .deb for each architecture, and their checksums.
# Usage: [VERSION=1.2.3] scripts/package.sh [amd64] [arm64]
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
. scripts/tools.sh
[ $# -gt 0 ] || set -- amd64 arm64

nfpm_version=v2.48.0
nfpm=$WEIR_TOOLS/nfpm-$nfpm_version/nfpm
[ -x "$nfpm" ] || GOBIN=${nfpm%/*} go install "github.com/goreleaser/nfpm/v2/cmd/nfpm@$nfpm_version"

# A commit after tag v1.2.3 is 1.2.3+4.gabcdef, which dpkg sorts after the tag and before the next.
if [ -z "${VERSION:-}" ]; then
	VERSION=$(git describe --tags --match 'v[0-9]*' 2>/dev/null || echo "0.0.0-$(git rev-list --count HEAD)-g$(git rev-parse --short HEAD)")
fi
VERSION=$(sed -E 's/^v//; s/-([0-9]+)-(g[0-9a-f]+)$/+\1.\2/; s/-/~/g' <<<"$VERSION")
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
STAGE=$(mktemp -d)
trap 'rm -rf "$STAGE"' EXIT
export VERSION SOURCE_DATE_EPOCH STAGE MAINTAINER=${MAINTAINER:-weir maintainers <weir@example.invalid>}

build() {
	CGO_ENABLED=0 GOOS=linux GOARCH=$1 go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o "$2" ./cmd/weir
}

build "$(go env GOHOSTARCH)" "$STAGE/weir"
for shell in bash zsh fish; do "$STAGE/weir" completion $shell >"$STAGE/completion.$shell"; done
# Only tracked files: credentials may lie beside the presets.
mkdir "$STAGE/share" "$STAGE/doc"
(cd configs && git ls-files -z ':!systemd' ':!*.go' | xargs -0 cp --parents -t "$STAGE/share")
git ls-files -z docs README.md CHANGELOG.md | xargs -0 cp --parents -t "$STAGE/doc"
chmod -R u=rwX,go=rX "$STAGE"

rm -rf dist
mkdir dist
for arch; do
	build "$arch" "$STAGE/weir"
	cp "$STAGE/weir" "dist/weir-linux-$arch"
	ARCH=$arch "$nfpm" package --config scripts/package/nfpm.yaml --packager deb --target "dist/weir_${VERSION}_$arch.deb"
done
(cd dist && sha256sum weir* >SHA256SUMS)
