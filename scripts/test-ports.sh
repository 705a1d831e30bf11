#!/usr/bin/env bash
# Builds the ports with the GPU kernels of a preset, packages them, and tests the packages under Wine and qemu-user.
#
#     scripts/test-ports.sh [--unity | --short] [PRESET [PYTEST_ARGUMENT...]]
#
# --unity compiles each target as one file. --short does so too, but optimises nothing and makes no wheels. It tests
# Windows' zip with the baseline kernels, and for Arm64 only compiles the CPU's back end, since the rest is as on x86-64.
set -euo pipefail
. "$(dirname "$0")/env.sh"
cd "$KEELRT_ROOT"

unity=OFF form=(-DCMAKE_BUILD_TYPE=Release) selection=()
windows=(keel_unit_test keel_backend_test keelrt_installed)
arm64=("${windows[@]}")
case ${1:-} in
  --unity) unity=ON && shift ;;
  --short)
    unity=ON selection=(-m "not long") windows=(keel_unit_test keelrt_installed) arm64=(keel_cpu)
    form=(-DCMAKE_BUILD_TYPE=Unoptimised -DKEELRT_CPU_ISAS= -DKEELRT_PYTHON=OFF -DCMAKE_OPTIMIZE_DEPENDENCIES=ON)
    shift
    ;;
esac
export KEELRT_BUILD_DIR=$KEELRT_ROOT/build/${1:-release}
scripts/build.sh "${1:-release}" keelrt_installed

settings=("${form[@]}" -DKEELRT_TESTS=ON -DKEELRT_UNITY="$unity" -DKEELRT_FATBINS_FROM="$KEELRT_BUILD_DIR")
scripts/port.sh windows-x64 build/windows-x64 "${windows[@]}" "${settings[@]}"
scripts/port.sh linux-arm64 build/linux-arm64 "${arm64[@]}" "${settings[@]}"

KEELRT_PORT_BUILDS=build/windows-x64:build/linux-arm64 python -m pytest -q tests/ports "${selection[@]}" "${@:2}"
