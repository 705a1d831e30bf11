#!/usr/bin/env bash
# Builds for every supported GPU, then writes the wheel, the tarball and the NuGet package.
#
#     scripts/release.sh [--build FOLDER] [--output FOLDER] [--library-limit MB] [--wheel-limit MB] [CMAKE_ARGUMENT...]
#
# The folders default to build/all and dist. An existing build is reconfigured and brought up to date.
set -euo pipefail
. "$(dirname "$0")/env.sh"

build=$KEELRT_ROOT/build/all output=$KEELRT_ROOT/dist cmake_arguments=() limits=()
while (($# > 0)); do
  case $1 in
    --build) build=$(realpath --canonicalize-missing "${2:?--build needs a folder}") && shift ;;
    --output) output=$(realpath --canonicalize-missing "${2:?--output needs a folder}") && shift ;;
    --library-limit | --wheel-limit) limits+=("$1" "${2:?$1 needs a number of MB}") && shift ;;
    -h | --help) sed -nE '2,6 s/^# ?//p' "$0" && exit ;;
    *) cmake_arguments+=("$1") ;;
  esac
  shift
done

cd "$KEELRT_ROOT"
cmake --preset all -B "$build" -DKEELRT_CUDA=ON "${cmake_arguments[@]}"
cmake --build "$build" --parallel "$(scripts/jobs.sh)" --target keelrt_installed
python scripts/make_packages.py "$build" "$output" "${limits[@]}"
