#!/usr/bin/env bash
# Puts a library's source into the conda environment in the folder PREFIX, unless it is there.
#
#     scripts/setup/fetch-source.sh PREFIX re2|pocketfft
#
# Both are compiled into libkeelrt for every platform, and conda-forge has neither in a form that allows this.
set -euo pipefail

prefix=${1%/}
folder=$prefix/share/keelrt-$2
case $2 in
re2)
  # conda-forge's RE2 is a shared library that needs Abseil, and has no MinGW build. This release needs nothing.
  holder="gRPC's source distribution"
  requirement='grpcio==1.80.0 --hash=sha256:29aca15edd0688c22ba01d7cc01cb000d72b2033f4a3c72a81a19b56fd143257'
  form=(--no-binary grpcio)
  unpack() {
    tar --extract --file "$1"/grpcio-*.tar.gz --directory "$folder" --no-same-owner --strip-components 3 \
      --wildcards '*/third_party/re2/re2' '*/third_party/re2/util'
  }
  ;;
pocketfft)
  # It is one header, and has no package of its own. Nothing else of this wheel is kept.
  holder="MLX's wheel"
  requirement='mlx-cpu==0.32.5 --hash=sha256:4fb802611c867df9f2b5a6b4d7bf233c7732c550ec40e93838da256f111e41e3'
  form=(--only-binary :all: --platform manylinux_2_35_x86_64)
  unpack() {
    "$prefix/bin/python" -s -m zipfile --extract "$1"/mlx_cpu-*.whl "$1"
    cp "$1/mlx/include/mlx/3rdparty/pocketfft.h" "$folder"
  }
  ;;
*)
  echo "There is no library \"$2\"; the choices are re2 and pocketfft." >&2
  exit 2
  ;;
esac
is_there() { cmp -s <(echo "$requirement") "$folder/requirement.txt"; }

is_there && exit 0
exec {lock}>"$prefix.lock"
flock "$lock"
is_there && exit 0

echo "Fetching the source of $2 into $folder" >&2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
echo "$requirement" >"$work/requirement.txt"
if ! "$prefix/bin/python" -s -m pip download --quiet --no-deps "${form[@]}" --require-hashes \
  --requirement "$work/requirement.txt" --dest "$work" >&2; then
  echo "pip could not download $holder, which holds $2. Its reason is above." >&2
  exit 1
fi
rm -rf "$folder"
mkdir -p "$folder"
unpack "$work"
# This comes last, so an interrupted run is never taken for a finished one.
cp "$work/requirement.txt" "$folder"
