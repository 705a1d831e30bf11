#!/usr/bin/env bash
# Copies a build's library, command, Python package and test programs to a new folder that runs anywhere: stripped, and
# with the shared libraries that it needs from the toolchain. gpu-test.sh and bench/compare.py take it as --build.
#
#     scripts/pack.sh BUILD FOLDER
set -euo pipefail
. "$(dirname "$0")/env.sh"

build=$(realpath --canonicalize-existing "${1:?usage: pack.sh BUILD FOLDER}")
folder=$(realpath --canonicalize-missing "${2:?usage: pack.sh BUILD FOLDER}")
mark=.keelrt-pack
if [[ -e $folder && ! -e $folder/$mark && -n $(ls -A "$folder") ]]; then
  echo "$folder exists and was not made by this script, so it is left alone." >&2
  exit 1
fi

mkdir -p "$(dirname "$folder")"
partial=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$partial"' EXIT
chmod 755 "$partial"
cd "$build"

shopt -s nullglob
binaries=(bin/* lib/*.so* lib/tests/libkeel_*.so lib/keelrt-onnxruntime/*.so* python/keelrt/*.so python/keelrt/capi/*.so*)
cp --no-dereference --parents "${binaries[@]}" lib/tests/*.{onnx,json} python/keelrt/{*.py*,*/*.py,*.typed} "$partial"

for binary in "${binaries[@]}"; do
  [[ -L $binary ]] && continue
  x86_64-conda-linux-gnu-strip --strip-unneeded "$partial/$binary"
  patchelf --set-rpath "\$ORIGIN/$(realpath --relative-to="$(dirname "$binary")" lib)" "$partial/$binary"
  ldd "$binary" | sed -nE 's/.* => (.*) \(0x.*/\1/p' | while read -r library; do
    copy=$partial/lib/$(basename "$library")
    origin=$(realpath "$library")
    [[ ($origin == "$(realpath "$KEELRT_ENV")"/* || $origin == "$build"/*) && ! -e $copy ]] || continue
    cp "$library" "$copy"
    x86_64-conda-linux-gnu-strip --strip-unneeded "$copy"
  done
done

touch "$partial/$mark"
rm -rf "$folder"
mv "$partial" "$folder"
du -sh "$folder"
