#!/usr/bin/env bash
# Checks formatting, types and the direction of includes, then runs clang-tidy over a built preset.
#
#     scripts/lint.sh [PRESET]
set -euo pipefail
. "$(dirname "$0")/env.sh"
cd "$KEELRT_ROOT"

status=0
check() {
  echo "== $1"
  "${@:2}" || status=1
}
clang_format() {
  git ls-files -z '*.c' '*.cpp' '*.h' '*.hpp' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror
}
# Headers are checked through the files that include them. Those left out are not part of the build.
clang_tidy() {
  # Clang cannot read GCC's precompiled headers, and without them a missing include shows.
  local commands=build/$1/tidy
  mkdir -p "$commands"
  sed -E 's/-include [^ ]*cmake_pch\.hxx//' "build/$1/compile_commands.json" >"$commands/compile_commands.json"
  git ls-files -z '*.c' '*.cpp' ':!tests/bindings' ':!*_arm64.cpp' |
    xargs -0 -n 1 -P "$(nproc)" clang-tidy --quiet -p "$commands" 2>&1 |
    sed -E '/^[0-9]+ warnings? generated\.$/d'
}

check clang-format clang_format
check "ruff check" ruff check
check "ruff format" ruff format --check
check mypy mypy
check includes python scripts/check_includes.py
check clang-tidy clang_tidy "${1:-release}"
exit $status
