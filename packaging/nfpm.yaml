# mk/dist.mk lays out the tree and sets the variables.
name: streamwatch
version: ${PACKAGE_VERSION}
version_schema: none
arch: ${ARCH}
section: net
license: MIT
maintainer: streamwatch
description: |-
  Say why an LLM client's stream stalled
  Times the connections to LLM APIs with eBPF, tests those that fall silent, and
  tells proxy, VPN and firewall interference from faults of the provider.
contents:
  - {src: "${TREE}/bin/streamwatch", dst: /usr/bin/streamwatch, expand: true, file_info: {mode: 0755}}
  - {src: "${TREE}/share/streamwatch", dst: /usr/share/streamwatch, type: tree, expand: true}
  - {src: "${TREE}/share/doc/streamwatch", dst: /usr/share/doc/streamwatch, type: tree, expand: true}
  - {src: "${TREE}/share/man/man1/*", dst: /usr/share/man/man1/, expand: true}
  - {src: "${TREE}/share/bash-completion/completions/*", dst: /usr/share/bash-completion/completions/, expand: true}
  - {src: "${TREE}/share/fish/vendor_completions.d/*", dst: /usr/share/fish/vendor_completions.d/, expand: true}
  - {src: "${TREE}/share/zsh/site-functions/*", dst: /usr/share/zsh/vendor-completions/, expand: true, packager: deb}
  - {src: "${TREE}/share/zsh/site-functions/*", dst: /usr/share/zsh/site-functions/, expand: true, packager: rpm}
  - {src: packaging/streamwatch.service, dst: /usr/lib/systemd/system/streamwatch.service, file_info: {mode: 0644}}
  - {src: packaging/config.yaml, dst: /etc/streamwatch/config.yaml, type: "config|noreplace", file_info: {mode: 0644}}
  - {src: LICENSE, dst: /usr/share/doc/streamwatch/copyright, packager: deb, file_info: {mode: 0644}}
scripts:
  postinstall: packaging/postinstall.sh
  preremove: packaging/preremove.sh
  postremove: packaging/postremove.sh
