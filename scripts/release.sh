#!/usr/bin/env bash
# Builds for every supported GPU and platform, then writes the wheels, the archives and the NuGet package.
#
#     scripts/release.sh [--build FOLDER] [--output FOLDER] [--no-ports] [--library-limit MB] [--wheel-limit MB]
#                        [CMAKE_ARGUMENT...]
#
# The folders default to build/all and dist. An existing build is reconfigured and brought up to date.
set -euo pipefail
. "$(dirname "$0")/env.sh"

build=$KEELRT_ROOT/build/all output=$KEELRT_ROOT/dist cmake_arguments=() limits=() ports=(linux-arm64 windows-x64)
while (($# > 0)); do
  case $1 in
    --build) build=$(realpath --canonicalize-missing "${2:?--build needs a folder}") && shift ;;
    --output) output=$(realpath --canonicalize-missing "${2:?--output needs a folder}") && shift ;;
    --no-ports) ports=() ;;
    --library-limit | --wheel-limit) limits+=("$1" "${2:?$1 needs a number of MB}") && shift ;;
    -h | --help) sed -nE '2,7 s/^# ?//p' "$0" && exit ;;
    *) cmake_arguments+=("$1") ;;
  esac
  shift
done

cd "$KEELRT_ROOT"
export PYTHONPATH=$KEELRT_ROOT/scripts
pythons=$(python -m package.pythons linux-x64)
cmake --preset all -B "$build" -DKEELRT_CUDA=ON -DKEELRT_PYTHONS="$pythons" "${cmake_arguments[@]}"
cmake --build "$build" --parallel "$(scripts/setup/jobs.sh)" --target keelrt_installed
((${#ports[@]} > 0)) || exec python -m package.make_packages "$build" "$output" "${limits[@]}"
for port in "${ports[@]}"; do
  # Arm64 compiles its own kernels, which include those for Jetson Orin.
  kernels=(-DKEELRT_FATBINS_FROM="$build")
  [[ $port != linux-arm64 ]] || kernels=(-DKEELRT_FATBINS_FROM= -DKEELRT_CUDA_ARCHS=all "${cmake_arguments[@]}")
  scripts/port.sh "$port" "$build-$port" -DKEELRT_TESTS=OFF "${kernels[@]}"
done
python -m package.port_packages "$output" "${ports[@]/#/$build-}" --native "$build" "${limits[@]}"
