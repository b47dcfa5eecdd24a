# Read by scripts/package.sh, which sets the variables.
name: weir
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: net
maintainer: ${MAINTAINER}
description: |
  API edge enforcer
  Per-address thresholds with a penalty box in XDP, and quotas for
  organizations, projects and capabilities in an agent.
depends: [passwd, procps]
recommends: [ca-certificates]
umask: 0o022
contents:
  - {src: "${STAGE}/weir", dst: /usr/bin/weir, expand: true, file_info: {mode: 0755}}
  - {src: configs/fedex.yaml, dst: /etc/weir/policy.yaml, type: config|noreplace, file_info: {mode: 0644}}
  - {src: configs/systemd/weir.env, dst: /etc/default/weir, type: config|noreplace, file_info: {mode: 0640}} # may hold the store's password
  - {src: "configs/systemd/*.{service,socket,mount}", dst: /lib/systemd/system/, file_info: {mode: 0644}}
  - {src: "${STAGE}/share", dst: /usr/share/weir, type: tree, expand: true}
  - {src: "${STAGE}/doc", dst: /usr/share/doc/weir, type: tree, expand: true}
  - {src: ../../weir, dst: /usr/share/doc/weir/configs, type: symlink} # where the docs link to
  - {src: "${STAGE}/completion.bash", dst: /usr/share/bash-completion/completions/weir, expand: true}
  - {src: "${STAGE}/completion.zsh", dst: /usr/share/zsh/vendor-completions/_weir, expand: true}
  - {src: "${STAGE}/completion.fish", dst: /usr/share/fish/vendor_completions.d/weir.fish, expand: true}
scripts:
  postinstall: scripts/package/postinst.sh
  preremove: scripts/package/prerm.sh
  postremove: scripts/package/postrm.sh
