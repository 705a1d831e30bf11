#!/usr/bin/env bash
# Builds the ports with the GPU kernels of a preset, packages them, and tests the packages under Wine and qemu-user.
#
#     scripts/test-ports.sh [--unity | --short] [PRESET [PYTEST_ARGUMENT...]]
#
# --unity compiles each target as one file. --short does so too, optimises only the arithmetic, and tests only what
# sets each port apart: Windows' zip and system calls, and Arm64's kernels. It makes no wheels.
set -euo pipefail
. "$(dirname "$0")/env.sh"
cd "$KEELRT_ROOT"

unity=OFF build_type=Release python=ON selection=()
windows=(keel_unit_test keel_backend_test keelrt_installed)
arm64=("${windows[@]}")
case ${1:-} in
  --unity) unity=ON && shift ;;
  --short)
    unity=ON build_type=Dev python=OFF selection=(-m "not long")
    windows=(keel_unit_test keelrt_installed) arm64=(keel_backend_test)
    shift
    ;;
esac
export KEELRT_BUILD_DIR=$KEELRT_ROOT/build/${1:-release}
scripts/build.sh "${1:-release}" keelrt_installed

settings=(-DCMAKE_BUILD_TYPE="$build_type" -DKEELRT_TESTS=ON -DKEELRT_UNITY="$unity" -DKEELRT_PYTHON="$python"
  -DKEELRT_FATBINS_FROM="$KEELRT_BUILD_DIR")
scripts/port.sh windows-x64 build/windows-x64 "${windows[@]}" "${settings[@]}"
scripts/port.sh linux-arm64 build/linux-arm64 "${arm64[@]}" "${settings[@]}"

KEELRT_PORT_BUILDS=build/windows-x64:build/linux-arm64 python -m pytest -q tests/ports "${selection[@]}" "${@:2}"
