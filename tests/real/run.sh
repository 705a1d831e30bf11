#!/usr/bin/env bash
# Builds KeelRT, sets up PyTorch and its exporters, and runs the tests of real models.
#
#     tests/real/run.sh [PYTEST_ARGUMENT...]
set -euo pipefail
. "$(dirname "$0")/../../scripts/env.sh"
cd "$KEELRT_ROOT"

peers=${KEELRT_PEERS:-$KEELRT_CACHE/peers}
scripts/setup/conda-env.sh bench/environment.yml "$peers"

# The copy of the requirements is written last, so an interrupted installation is begun again.
exporters=$KEELRT_CACHE/exporters
if ! cmp -s tests/real/requirements.txt "$exporters/requirements.txt" || [[ ! $exporters/bin/python -ef $peers/bin/python ]]; then
  "$peers/bin/python" -m venv --clear --system-site-packages --without-pip "$exporters"
  "$exporters/bin/python" -m pip install --quiet --requirement tests/real/requirements.txt
  cp tests/real/requirements.txt "$exporters"
fi

[[ -n ${KEELRT_BUILD_DIR:-} ]] || scripts/build.sh release keelrt_python
KEELRT_REAL=1 exec "$exporters/bin/python" -m pytest -q tests/real "$@"
