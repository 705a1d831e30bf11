#!/usr/bin/env bash
# Sets up the toolchain and builds a CMake preset in build/PRESET: all of it, or the given targets.
#
#     scripts/build.sh [PRESET [TARGET...]]
set -euo pipefail
. "$(dirname "$0")/env.sh"
cd "$KEELRT_ROOT"

preset=${1:-release}
targets=("${@:2}")

# A CUTLASS kernel takes up to 4 GB to compile.
memory_jobs=$(awk '/^MemAvailable/ { print int($2 / 4000000) }' /proc/meminfo)
jobs=$(nproc)
((memory_jobs >= jobs)) || jobs=$((memory_jobs > 1 ? memory_jobs : 1))

cmake --preset "$preset"
cmake --build --preset "$preset" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}" --target "${targets[@]:-all}"
