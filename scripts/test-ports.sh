#!/usr/bin/env bash
# Builds the ports with the GPU kernels of a preset, packages them, and tests the packages under Wine and qemu-user.
#
#     scripts/test-ports.sh [--unity | --short] [PRESET [PYTEST_ARGUMENT...]]
#
# --unity compiles each target as one file. --short does so too, optimises only the arithmetic, and leaves out the
# long tests.
set -euo pipefail
. "$(dirname "$0")/env.sh"
cd "$KEELRT_ROOT"

unity=OFF build_type=Release selection=()
case ${1:-} in
  --unity) unity=ON && shift ;;
  --short) unity=ON build_type=Dev selection=(-m "not long") && shift ;;
esac
export KEELRT_BUILD_DIR=$KEELRT_ROOT/build/${1:-release}
scripts/build.sh "${1:-release}" keelrt_installed

for port in windows-x64 linux-arm64; do
  scripts/port.sh $port build/$port keel_unit_test keel_backend_test keelrt_installed \
    -DCMAKE_BUILD_TYPE=$build_type -DKEELRT_TESTS=ON -DKEELRT_UNITY=$unity -DKEELRT_FATBINS_FROM="$KEELRT_BUILD_DIR"
done

KEELRT_PORT_BUILDS=build/windows-x64:build/linux-arm64 python -m pytest -q tests/ports "${selection[@]}" "${@:2}"
