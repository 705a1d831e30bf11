#!/usr/bin/env bash
# Builds the Arm64 port with the GPU kernels of a preset, packages it, and tests the packages under qemu-user.
#
#     scripts/test-ports.sh [PRESET [PYTEST_ARGUMENT...]]
#     scripts/test-ports.sh --short      builds and runs only the tests of the system layer, the units and the kernels
set -euo pipefail
. "$(dirname "$0")/env.sh"
cd "$KEELRT_ROOT"

if [[ ${1:-} == --short ]]; then
  suffix=-short arguments=(-DKEELRT_CUDA=OFF)
  tests=(tests/ports/test_port_programs.py -m "not long")
else
  export KEELRT_BUILD_DIR=$KEELRT_ROOT/build/${1:-release}
  scripts/build.sh "${1:-release}" keelrt_cli
  suffix='' arguments=(keelrt_installed -DKEELRT_FATBINS_FROM="$KEELRT_BUILD_DIR") tests=(tests/ports)
fi

export KEELRT_PORT_BUILDS=$KEELRT_ROOT/build/linux-arm64$suffix
scripts/port.sh linux-arm64 "$KEELRT_PORT_BUILDS" keel_unit_test keel_backend_test "${arguments[@]}" -DKEELRT_TESTS=ON
python -m pytest -q "${tests[@]}" "${@:2}"
