#!/bin/sh
set -e
# dpkg says "remove" and rpm "0" unless another version follows.
case "$1" in remove | 0) ;; *) exit 0 ;; esac
[ -d /run/systemd/system ] || exit 0
systemctl disable --now streamwatch.service
