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
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

# The tests spend their time on the CPU, computing the right answers, so several share the GPU.
cores=$(nproc)
jobs=${KEELRT_TEST_JOBS:-$((cores < 8 ? cores : 8))}

shopt -s nullglob
for program in "$KEELRT_BUILD_DIR"/bin/*test*; do
  name=$(basename "$program")
  echo "== $name"
  shards=()
  for ((shard = 0; shard < jobs; shard++)); do
    GTEST_TOTAL_SHARDS=$jobs GTEST_SHARD_INDEX=$shard "$program" --gtest_brief=1 --gtest_filter='*cuda*:*Cuda*' \
      >"$logs/$name.$shard" 2>&1 &
    shards+=($!)
  done
  for shard in "${!shards[@]}"; do
    wait "${shards[shard]}" || { failed+=("$name") && cat "$logs/$name.$shard"; }
  done
  awk '/^\[  (PASSED|SKIPPED) +\] [0-9]+ test/ { count[$2] += $4 }
       END { print count["PASSED"] + 0 " passed, " count["SKIPPED"] + 0 " do not apply" }' "$logs/$name".*
done
grep -qrE '^\[  PASSED  \] [1-9]' "$logs" || failed+=("(no C++ test passed)")

echo "== pytest"
parallel=()
! "$python" -c 'import xdist' 2>/dev/null || parallel=(-n "$jobs")
"$python" -m pytest -q -m 'gpu and not alone' "${parallel[@]}" "$@" || failed+=(pytest)
# 5 means that the arguments select none of these.
"$python" -m pytest -q -m 'gpu and alone' "$@" || (($? == 5)) || failed+=(pytest)

if ((${#failed[@]} > 0)); then
  echo "GPU tests failed: $(printf '%s\n' "${failed[@]}" | uniq | paste -sd ' ')" >&2
  exit 1
fi
echo "All GPU tests passed."
