#!/usr/bin/env bash
# For a machine with many cores: runs the CPU kernels' tests on every instruction set that it has, and then the suite
# beside ONNX Runtime with one thread and with eight. It needs a build or a packed copy, and the python3 on the PATH
# needs the packages of environment.yml.
#
#     bench/many_cores.sh BUILD [ARGUMENT_OF_COMPARE...]
set -euo pipefail

build=${1:?usage: many_cores.sh BUILD [ARGUMENT_OF_COMPARE...]}
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT
status=0

# Each shard's tests have a few threads of their own.
shards=$((($(nproc) + 1) / 2))
seq 0 $((shards - 1)) | GTEST_TOTAL_SHARDS=$shards xargs -P 0 -I {} \
  sh -c 'GTEST_SHARD_INDEX={} "$0" --gtest_filter="*/cpu*" > "$1/{}"' "$build/bin/keel_backend_test" "$logs" || {
  status=1
  grep -h -A 4 ': Failure' "$logs"/* || tail -n 3 "$logs"/*
}
sed -nE 's/^\[ +(OK|SKIPPED|FAILED) +\] .*\/(cpu\w*).* \([0-9]+ ms\)$/\2 \1/p' "$logs"/* | sort | uniq -c

compare=(python3 "$(dirname "$0")/compare.py" --build "$build" "${@:2}")
"${compare[@]}" --threads 1 --side-by-side || status=1
"${compare[@]}" --threads 8 || status=1
exit $status
