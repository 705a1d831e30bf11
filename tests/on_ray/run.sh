#!/usr/bin/env bash
# Installs Ray in a virtual environment, and runs examples/ray_batch.py on a local cluster. Arguments go to pytest.
set -euo pipefail
. "$(dirname "$0")/../../scripts/env.sh"
cd "$KEELRT_ROOT"

packages=$KEELRT_CACHE/ray
if ! cmp -s tests/on_ray/requirements.txt "$packages/requirements.txt"; then
  python -m venv --clear --without-pip --system-site-packages "$packages"
  "$packages/bin/python" -m pip install --quiet --no-compile -r tests/on_ray/requirements.txt
  cp tests/on_ray/requirements.txt "$packages"
fi
[[ -n ${KEELRT_BUILD_DIR:-} ]] || scripts/build.sh release keelrt_python

KEELRT_TEST_RAY=1 exec "$packages/bin/python" -m pytest tests/on_ray "$@"
