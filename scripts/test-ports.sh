#!/usr/bin/env bash
# Builds the ports with the GPU kernels of a preset, packages them, and tests the packages under Wine and qemu-user.
#
#     scripts/test-ports.sh [--short] [PRESET [PYTEST_ARGUMENT...]]
#
# The short form compiles each target as one file, and leaves out the long tests.
set -euo pipefail
. "$(dirname "$0")/env.sh"
cd "$KEELRT_ROOT"

is_short=0
[[ ${1:-} != --short ]] || { is_short=1 && shift; }
export KEELRT_BUILD_DIR=$KEELRT_ROOT/build/${1:-release}
scripts/build.sh "${1:-release}" keelrt_installed

for port in windows-x64 linux-arm64; do
  scripts/port.sh $port build/$port keel_unit_test keel_backend_test keelrt_installed \
    -DKEELRT_TESTS=ON -DKEELRT_UNITY=$is_short -DKEELRT_FATBINS_FROM="$KEELRT_BUILD_DIR"
done

selection=()
((!is_short)) || selection=(-m "not long")
KEELRT_PORT_BUILDS=build/windows-x64:build/linux-arm64 python -m pytest -q tests/ports "${selection[@]}" "${@:2}"
