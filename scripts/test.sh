#!/usr/bin/env bash
# Sets up the toolchain, builds a CMake preset and runs every test. GPU tests are skipped where there is no GPU.
#
#     scripts/test.sh [PRESET [PYTEST_ARGUMENT...]]
set -euo pipefail
. "$(dirname "$0")/env.sh"
cd "$KEELRT_ROOT"

preset=${1:-release}
export KEELRT_BUILD_DIR=$KEELRT_ROOT/build/$preset
scripts/build.sh "$preset"

# The sanitizer presets have no Python package, which an ordinary interpreter could not load.
python_tests=()
[[ -d $KEELRT_BUILD_DIR/python ]] || python_tests=(tests/cli)

status=0
ctest --test-dir "$KEELRT_BUILD_DIR" --output-on-failure --no-tests=error --parallel "$(nproc)" || status=1
python -m pytest -q "${python_tests[@]}" "${@:2}" || status=1
if [[ -d $KEELRT_BUILD_DIR/python && -d $KEELRT_BUILD_DIR/lib/tests/simulated ]]; then
  echo "The compiler and the runtime, on a simulated GPU:"
  KEELRT_SIMULATE_GPU=1 python -m pytest -q tests/models tests/cli tests/python_api tests/server \
    tests/bindings/test_{ort_memory,provider_options}.py -m gpu || status=1
fi
exit $status
