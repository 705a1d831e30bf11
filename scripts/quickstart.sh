#!/usr/bin/env bash
# Sets up the toolchain, builds the library, the command and the Python package, and runs a real model.
set -euo pipefail
. "$(dirname "$0")/env.sh"
cd "$KEELRT_ROOT"

scripts/build.sh release keelrt_cli keelrt_python
keelrt=build/release/bin/keelrt

echo
$keelrt --version
echo
model=$(python scripts/setup/example_model.py build/example.onnx)
shapes='*:1x128'
$keelrt run "$model" --shapes "$shapes" --output build/example.npz
echo
$keelrt bench "$model" --shapes "$shapes" --seconds 2

cat <<END

KeelRT is ready.
  Command  $keelrt --help
  Python   . scripts/env.sh && PYTHONPATH=build/release/python python -c 'import keelrt'
  C, C++   include/keelrt and build/release/lib/libkeelrt.so
END
