#!/usr/bin/env bash
# Follows the guides whole, with their downloads, each in a new environment that holds only the wheel.
#
#     tests/guides/run.sh WHEEL [PYTEST_ARGUMENT...]
set -euo pipefail
wheel=$(realpath "${1:?give the wheel}")
. "$(dirname "$0")/../../scripts/env.sh"
cd "$KEELRT_ROOT"

KEELRT_GUIDES_WHEEL=$wheel exec python -m pytest -v tests/guides "${@:2}"
