#!/usr/bin/env bash
# Checks formatting, types and the direction of includes, then runs clang-tidy over a built preset.
#
#     scripts/lint.sh [--no-tidy | --tidy-only] [--ports] [--unity] [--since COMMIT] [PRESET]
#
# With --no-tidy it needs no build. With --ports, clang-tidy also reads the files that only the ports compile, as
# scripts/test-ports.sh has built them. With --unity it reads each target as one file, as the build did: that is much
# quicker, but shows no missing or repeated include and no unused using-declaration. With --since it leaves out the
# preset's files that are as they were in COMMIT.
set -euo pipefail
. "$(dirname "$0")/env.sh"
cd "$KEELRT_ROOT"

with_text=1 with_tidy=1 with_ports=0 unity=() list=(git ls-files -z)
while [[ ${1:-} == --* ]]; do
  case $1 in
    --no-tidy) with_tidy=0 ;;
    --tidy-only) with_text=0 ;;
    --ports) with_ports=1 ;;
    --unity) unity=(--unity) ;;
    --since) list=(git diff -z --name-only --diff-filter=d "${2:?--since needs a commit}") && shift ;;
    *) sed -nE '2,9 s/^# ?//p' "$0" >&2 && exit 2 ;;
  esac
  shift
done
only_windows=(src/os/windows/'*.cpp' 'ports/windows-x64/*.c') only_arm64=('*_arm64.cpp')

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
  "${list[@]}" -- "${@:2}" |
    xargs -r -0 python scripts/checks/tidy_commands.py "${unity[@]}" "build/$1" "$commands" |
    xargs -r -d '\n' -n 1 -P "$(nproc)" clang-tidy --quiet -p "$commands" \
      "${unity[@]/*/--checks=-bugprone-suspicious-include}" 2>&1 |
    sed -E '/^[0-9]+ warnings? generated\.$/d'
}

if ((with_text)); then
  check clang-format clang_format
  check "ruff check" ruff check
  check "ruff format" ruff format --check
  check mypy mypy
  check includes python scripts/check_includes.py
fi
((with_tidy)) || exit $status
# tests/bindings is not part of the build.
check clang-tidy clang_tidy "${1:-release}" '*.c' '*.cpp' ':!tests/bindings' "${only_windows[@]/#/:!}" "${only_arm64[@]/#/:!}"
if ((with_ports)); then
  unity=() list=(git ls-files -z)  # These files are few, and share their targets with others.
  check "clang-tidy, Windows" clang_tidy windows-x64 "${only_windows[@]}"
  check "clang-tidy, Arm64" clang_tidy linux-arm64 "${only_arm64[@]}"
fi
exit $status
