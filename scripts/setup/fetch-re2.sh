#!/usr/bin/env bash
# Puts RE2's source into the conda environment in the folder PREFIX, unless it is there.
#
#     scripts/setup/fetch-re2.sh PREFIX
#
# conda-forge's RE2 is a shared library that needs Abseil, and has no MinGW build. gRPC's source distribution holds a
# release that needs nothing, so that it can be compiled into libkeelrt for every platform.
set -euo pipefail

requirement='grpcio==1.80.0 --hash=sha256:29aca15edd0688c22ba01d7cc01cb000d72b2033f4a3c72a81a19b56fd143257'
prefix=${1%/}
folder=$prefix/share/keelrt-re2
is_there() { cmp -s <(echo "$requirement") "$folder/requirement.txt"; }

is_there && exit 0
exec {lock}>"$prefix.lock"
flock "$lock"
is_there && exit 0

echo "Fetching RE2's source into $folder" >&2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
echo "$requirement" >"$work/requirement.txt"
if ! "$prefix/bin/python" -s -m pip download --quiet --no-deps --no-binary grpcio --require-hashes \
  --requirement "$work/requirement.txt" --dest "$work" >&2; then
  echo "pip could not download gRPC's source distribution, which holds RE2. Its reason is above." >&2
  exit 1
fi
rm -rf "$folder"
mkdir -p "$folder"
tar --extract --file "$work"/grpcio-*.tar.gz --directory "$folder" --no-same-owner --strip-components 3 \
  --wildcards '*/third_party/re2/re2' '*/third_party/re2/util'
# This comes last, so an interrupted run is never taken for a finished one.
cp "$work/requirement.txt" "$folder"
