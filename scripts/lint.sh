#!/usr/bin/env bash
# Checks formatting, types and the direction of includes, then runs clang-tidy over a built preset.
#
#     scripts/lint.sh [--ports] [PRESET]
#
# With --ports, clang-tidy also reads the files that only the ports compile, as scripts/test-ports.sh has built them.
set -euo pipefail
. "$(dirname "$0")/env.sh"
cd "$KEELRT_ROOT"

with_ports=0
[[ ${1:-} != --ports ]] || { with_ports=1 && shift; }
only_windows=(src/base/os_windows/'*.cpp' 'ports/windows-x64/*.c') only_arm64=('*_arm64.cpp')

status=0
check() {
  echo "== $1"
  "${@:2}" || status=1
}
clang_format() {
  git ls-files -z '*.c' '*.cpp' '*.h' '*.hpp' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror
}
# clang_tidy BUILD PATHSPEC... Headers are checked through the files that include them.
clang_tidy() {
  local commands=build/$1/tidy
  python scripts/tidy_commands.py "build/$1" "$commands" || return
  git ls-files -z "${@:2}" |
    xargs -0 -n 1 -P "$(nproc)" clang-tidy --quiet -p "$commands" 2>&1 |
    sed -E '/^[0-9]+ warnings? generated\.$/d'
}

check clang-format clang_format
check "ruff check" ruff check
check "ruff format" ruff format --check
check mypy mypy
check includes python scripts/check_includes.py
# tests/bindings is not part of the build.
check clang-tidy clang_tidy "${1:-release}" '*.c' '*.cpp' ':!tests/bindings' "${only_windows[@]/#/:!}" "${only_arm64[@]/#/:!}"
if ((with_ports)); then
  check "clang-tidy, Windows" clang_tidy windows-x64 "${only_windows[@]}"
  check "clang-tidy, Arm64" clang_tidy linux-arm64 "${only_arm64[@]}"
fi
exit $status
