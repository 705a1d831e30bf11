#!/usr/bin/env bash
# Runs every GPU test, and fails rather than skip one for want of a GPU.
#
#     scripts/gpu-test.sh                  sets up the toolchain and builds the release preset first
#     scripts/gpu-test.sh --build FOLDER   uses a build, or a copy made by scripts/pack.sh, and $PYTHON (python3)
#
# Further arguments go to pytest. The test programs are run directly, since CTest records where they were built.
set -euo pipefail
scripts=$(dirname "$0")

if [[ ${1:-} == --build ]]; then
  KEELRT_BUILD_DIR=$(realpath --canonicalize-existing "${2:?--build needs a folder}")
  shift 2
  python=${PYTHON:-python3}
else
  . "$scripts/env.sh"
  "$scripts/build.sh" release
  KEELRT_BUILD_DIR=$KEELRT_ROOT/build/release
  python=python
fi
export KEELRT_BUILD_DIR KEELRT_REQUIRE_GPU=1
cd "$scripts/.."

"$KEELRT_BUILD_DIR/bin/keelrt" --version
failed=()
filter='--gtest_filter=*cuda*:*Cuda*:*CUDA*'
log=$(mktemp)
trap 'rm -f "$log"' EXIT

programs=0
for program in "$KEELRT_BUILD_DIR"/bin/*test*; do
  [[ -x $program ]] || continue
  programs=$((programs + 1))
  echo "== $(basename "$program")"
  "$program" "$filter" --gtest_brief=1 2>&1 | tee "$log" || failed+=("$(basename "$program")")
  ! grep -qF '[  SKIPPED ]' "$log" || echo "Some tests above do not apply to this GPU or this build."
done
((programs > 0)) || failed+=("(no test program in $KEELRT_BUILD_DIR/bin)")

"$python" -m pytest -q -m gpu "$@" || failed+=(pytest)

if ((${#failed[@]} > 0)); then
  echo "GPU tests failed: ${failed[*]}" >&2
  exit 1
fi
echo "All GPU tests passed."
