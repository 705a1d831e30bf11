#!/usr/bin/env bash
# Builds the ports with the GPU kernels of a preset, packages them, and tests the packages under Wine and qemu-user.
#
#     scripts/test-ports.sh [--short] [PRESET [PYTEST_ARGUMENT...]]
#
# The short form leaves out the long tests, and of the Arm64 port builds only the tests of the units and the kernels.
set -euo pipefail
. "$(dirname "$0")/env.sh"
cd "$KEELRT_ROOT"

is_short=0
[[ ${1:-} != --short ]] || { is_short=1 && shift; }
export KEELRT_BUILD_DIR=$KEELRT_ROOT/build/${1:-release}
scripts/build.sh "${1:-release}" keelrt_installed

programs=(keel_unit_test keel_backend_test -DKEELRT_TESTS=ON -DKEELRT_FATBINS_FROM="$KEELRT_BUILD_DIR")
packages=(keelrt_installed) selection=()
((!is_short)) || packages=() selection=(-m "not long" -k "not arm64 and not one_platform")
scripts/port.sh windows-x64 build/windows-x64 "${programs[@]}" keelrt_installed
scripts/port.sh linux-arm64 build/linux-arm64 "${programs[@]}" "${packages[@]}"
KEELRT_PORT_BUILDS=build/windows-x64:build/linux-arm64 python -m pytest -q tests/ports "${selection[@]}" "${@:2}"
