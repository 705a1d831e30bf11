#!/usr/bin/env bash
# Installs the packages that scripts/release.sh wrote, outside the checkout, and uses them.
#
#     scripts/check-release.sh [FOLDER [PYTEST_ARGUMENT...]]         the folder defaults to dist
#     scripts/check-release.sh --gpu [FOLDER [PYTEST_ARGUMENT...]]   only the GPU's checks, with $PYTHON (python3)
#
# The first form also reads the build in $KEELRT_BUILD_DIR (build/all).
# The second form needs no toolchain and no network, but pip, NumPy, pytest, onnx, onnxruntime and PyTorch.
set -euo pipefail
scripts=$(dirname "$0")

selection=()
if [[ ${1:-} == --gpu ]]; then
  shift
  python=${PYTHON:-python3} selection=(-m gpu)
  export KEELRT_REQUIRE_GPU=1
else
  . "$scripts/env.sh"
  python=python
  export KEELRT_BUILD_DIR=${KEELRT_BUILD_DIR:-$KEELRT_ROOT/build/all}
fi
KEELRT_DIST=$(realpath --canonicalize-existing "${1:-$scripts/../dist}")
export KEELRT_DIST
cd "$scripts/.."
"$python" -m pytest -v tests/release "${selection[@]}" "${@:2}"
