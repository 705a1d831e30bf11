#!/usr/bin/env bash
# Installs Debian's Chromium, in which the page of `keelrt explain --html` is tested, unless there is one already.
set -euo pipefail

if command -v chromium >/dev/null || command -v chromium-browser >/dev/null; then exit 0; fi
if ! command -v apt-get >/dev/null; then
  echo "Install Chromium with this system's package manager; this script knows only apt-get." >&2
  exit 1
fi

as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-liberation
