#!/usr/bin/env bash
# Sets up the toolchain and builds a CMake preset in build/PRESET: all of it, or the given targets.
#
#     scripts/build.sh [PRESET [TARGET...]]
set -euo pipefail
. "$(dirname "$0")/env.sh"
cd "$KEELRT_ROOT"

preset=${1:-release}
targets=("${@:2}")

cmake --preset "$preset"
cmake --build --preset "$preset" --parallel "$(scripts/setup/jobs.sh)" --target "${targets[@]:-all}"
