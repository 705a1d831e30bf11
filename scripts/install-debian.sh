#!/usr/bin/env bash
# Installs these packages of Debian's, unless they are all there already.
set -euo pipefail

if ! command -v apt-get >/dev/null; then
  echo "Install $* with this system's package manager; this script knows only apt-get." >&2
  exit 1
fi
[[ $(dpkg-query --show --showformat '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed) != "$#" ]] || exit 0

as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
