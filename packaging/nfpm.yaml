# The .deb and the .rpm. packaging/dist sets the variables.
name: kule
version: ${VERSION}
arch: ${ARCH}
section: devel
priority: optional
maintainer: The kule authors
license: MIT
description: |
  Sandbox for coding agents and commands
  kule lets a coding agent, or any command, work on a copy of a folder, with
  one way out to the network. Nothing reaches the folder until you commit it.
recommends: [git, ca-certificates]
contents:
  - { expand: true, src: "${STAGE}/bin/kule", dst: /usr/bin/kule }
  - { expand: true, src: "${STAGE}/share/man/man1/kule.1.gz", dst: /usr/share/man/man1/kule.1.gz }
  - { expand: true, src: "${STAGE}/share/bash-completion/completions/kule", dst: /usr/share/bash-completion/completions/kule }
  - { expand: true, src: "${STAGE}/share/fish/vendor_completions.d/kule.fish", dst: /usr/share/fish/vendor_completions.d/kule.fish }
  - { expand: true, src: "${STAGE}/share/zsh/site-functions/_kule", dst: /usr/share/zsh/site-functions/_kule, packager: rpm }
  - { expand: true, src: "${STAGE}/share/doc/kule/LICENSE", dst: /usr/share/licenses/kule/LICENSE, type: license, packager: rpm }
  - { expand: true, src: "${STAGE}/share/zsh/site-functions/_kule", dst: /usr/share/zsh/vendor-completions/_kule, packager: deb }
  - { expand: true, src: "${STAGE}/share/doc/kule/LICENSE", dst: /usr/share/doc/kule/copyright, packager: deb }
  - { expand: true, src: "${STAGE}/apparmor", dst: /usr/share/kule/apparmor, packager: deb }
overrides:
  deb:
    scripts:
      postinstall: packaging/postinst
      preremove: packaging/prerm
deb:
  triggers:
    # So that postinst runs again when AppArmor is installed or upgraded.
    interest_noawait: [/etc/apparmor.d/abi]
rpm:
  buildhost: kule
