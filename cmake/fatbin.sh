#!/usr/bin/env bash
# Runs nvcc with -fatbin in place of -c. ccache caches only commands that say -c, and calls this on a miss.
set -euo pipefail
command=()
for argument in "$@"; do
  [[ $argument == -c ]] && argument=-fatbin
  command+=("$argument")
done
exec "${command[@]}"
