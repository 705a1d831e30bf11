#!/usr/bin/env bash
# Builds and runs a fuzzer under AddressSanitizer and UndefinedBehaviorSanitizer. Its corpus and any finding are kept in
# build/asan/fuzz. Further arguments go to libFuzzer.
#
#     scripts/fuzz.sh model|tensors|archives|genai_config|gpu_code|images|requests [SECONDS [OPTION...]]
set -euo pipefail
. "$(dirname "$0")/env.sh"
cd "$KEELRT_ROOT"

target=${1:?usage: fuzz.sh model|tensors|archives|genai_config|gpu_code|images|requests [SECONDS]}
scripts/build.sh asan "keel_fuzz_$target"
corpus=build/asan/fuzz/$target
mkdir -p "$corpus"
python tests/fuzz/seeds.py "$target" "$corpus"
exec "build/asan/bin/keel_fuzz_$target" "$corpus" -max_total_time="${2:-1200}" -max_len=4096 -timeout=60 \
  -artifact_prefix="$corpus-" "${@:3}"
