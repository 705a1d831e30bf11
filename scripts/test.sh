#!/usr/bin/env bash
# Sets up the toolchain, builds a CMake preset and runs every test. GPU tests are skipped where there is no GPU.
#
#     scripts/test.sh [PRESET] [tests/PATH...] [PYTEST_ARGUMENT...]
#
# With paths of folders, files or tests, it builds only what those need and runs only them, in one process.
set -euo pipefail
. "$(dirname "$0")/env.sh"
cd "$KEELRT_ROOT"

preset=release
[[ ${1:--} == -* || $1 == tests/* ]] || { preset=$1 && shift; }
export KEELRT_BUILD_DIR=$KEELRT_ROOT/build/$preset
cores=$(nproc)
status=0

run_ctest() {
  ctest --test-dir "$KEELRT_BUILD_DIR" --output-on-failure --no-tests=error --parallel "$cores" "$@" || status=1
}

# run_pytest MARKS ARGUMENT... runs the tests side by side, and then those that are marked `alone`.
run_pytest() {
  local together=0 alone=0
  python -m pytest -q -m "$1 not alone" -n "${KEELRT_TEST_JOBS:-$((cores < 8 ? cores : 8))}" --dist loadgroup "${@:2}" ||
    together=$?
  python -m pytest -q -m "$1 alone" "${@:2}" || alone=$?
  # 5 means that the arguments select none of one kind.
  [[ $together$alone == @(00|05|50) ]] || status=1
}

targets=() programs=() python_paths=()
while [[ ${1:-} == tests/* ]]; do
  [[ -e ${1%%::*} ]] || { echo "There is no ${1%%::*}." >&2 && exit 2; }
  folder=${1#tests/}
  folder=${folder%%/*}
  case $folder in
    unit) targets+=(keel_unit_test keel_probes_test keel_source_test) programs+=(unit probes source) ;;
    api | backend) targets+=("keel_${folder}_test") programs+=("$folder") ;;
    models | python_api | real) targets+=(keelrt_python keelrt_cli) python_paths+=("$1") ;;
    *) targets+=(all) python_paths+=("$1") ;;
  esac
  shift
done
if ((${#targets[@]} > 0)); then
  [[ ${KEELRT_SIMULATE_GPU:-} != 1 ]] || targets+=(keelrt_simulated)
  scripts/build.sh "$preset" "${targets[@]}"
  ((${#programs[@]} == 0)) || run_ctest --tests-regex "^($(IFS='|' && echo "${programs[*]}"))"
  ((${#python_paths[@]} == 0)) || python -m pytest -q "${python_paths[@]}" "$@" || status=1
  exit $status
fi

scripts/build.sh "$preset"
run_ctest
# The sanitizer presets have no Python package, which an ordinary interpreter could not load.
[[ -d $KEELRT_BUILD_DIR/python ]] || python_paths=(tests/cli)
if [[ " $* " == *" -m"* ]]; then
  # pytest heeds only the last -m, so both passes would run the same tests.
  python -m pytest -q "${python_paths[@]}" "$@" || status=1
else
  run_pytest '' "${python_paths[@]}" "$@"
fi
if [[ -d $KEELRT_BUILD_DIR/python && -d $KEELRT_BUILD_DIR/lib/tests/simulated ]]; then
  echo "The compiler and the runtime, on a simulated GPU:"
  KEELRT_SIMULATE_GPU=1 run_pytest 'gpu and' tests/models tests/cli tests/python_api tests/server \
    tests/bindings/test_{ort_memory,provider_options}.py
fi
exit $status
