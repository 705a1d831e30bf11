#!/usr/bin/env bash
# Runs six packages on ONNX Runtime and on KeelRT, and compares their answers. Arguments go to pytest.
#
# They are installed in a virtual environment over the benchmark's peers, whose PyTorch they share.
set -euo pipefail
. "$(dirname "$0")/../../scripts/env.sh"
cd "$KEELRT_ROOT"

peers=${KEELRT_PEERS:-$KEELRT_CACHE/peers}
packages=$KEELRT_CACHE/drop-in
scripts/setup/conda-env.sh bench/environment.yml "$peers"
if ! cmp -s tests/drop_in/requirements.txt "$packages/requirements.txt"; then
  "$peers/bin/python" -m venv --clear --without-pip --system-site-packages "$packages"
  "$packages/bin/python" -m pip install --quiet --no-deps --no-compile -r tests/drop_in/requirements.txt
  cp tests/drop_in/requirements.txt "$packages"
fi
[[ -n ${KEELRT_BUILD_DIR:-} ]] || scripts/build.sh release keelrt_python

export KEELRT_DROP_IN_PYTHON=$packages/bin/python KEELRT_DROP_IN_EXPORTS=$KEELRT_CACHE/optimum
exec python -m pytest -v -rP tests/drop_in "$@"
