#!/usr/bin/env bash
# Prints how many compilers to run at once. A CUTLASS kernel takes up to 4 GB to compile.
set -euo pipefail

memory_jobs=$(awk '/^MemAvailable/ { print int($2 / 4000000) }' /proc/meminfo)
jobs=$(nproc)
((memory_jobs >= jobs)) || jobs=$((memory_jobs > 1 ? memory_jobs : 1))
echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}"
