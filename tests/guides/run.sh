#!/usr/bin/env bash
# Follows the guides whole, with their installations and downloads, in a new environment that holds only the wheel.
#
#     tests/guides/run.sh WHEEL [PYTEST_ARGUMENT...]
set -euo pipefail
wheel=$(realpath "${1:?give the wheel}")
. "$(dirname "$0")/../../scripts/env.sh"
cd "$KEELRT_ROOT"

export KEELRT_GUIDES_ENVIRONMENT=$KEELRT_CACHE/guides
python -m venv --clear "$KEELRT_GUIDES_ENVIRONMENT"
"$KEELRT_GUIDES_ENVIRONMENT/bin/pip" install --quiet "$wheel"
exec python -m pytest -v tests/guides "${@:2}"
