#!/usr/bin/env bash
# Installs Debian's Chromium, in which the page of `keelrt explain --html` is tested, unless there is one already.
set -euo pipefail

if command -v chromium >/dev/null || command -v chromium-browser >/dev/null; then exit 0; fi
exec "$(dirname "$0")/install-debian.sh" chromium fonts-liberation
