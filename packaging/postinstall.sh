#!/bin/sh
set -e
[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload
systemctl try-restart streamwatch.service
systemctl --quiet is-enabled streamwatch.service ||
	echo "To start the daemon: sudo systemctl enable --now streamwatch"
