#!/usr/bin/env bash
# Runs the server's tests with its own code under ThreadSanitizer. Further arguments go to pytest.
#
#     tests/server/tsan.sh [PYTEST_ARGUMENT...]
set -euo pipefail
. "$(dirname "$0")/../../scripts/env.sh"
cd "$KEELRT_ROOT"

[[ -n ${KEELRT_BUILD_DIR:-} ]] || scripts/build.sh release keelrt_cli keel_held_engine
export KEELRT_BUILD_DIR=${KEELRT_BUILD_DIR:-$KEELRT_ROOT/build/release}
cmake --build "$KEELRT_BUILD_DIR" --parallel "$(scripts/setup/jobs.sh)" --target keel_server_tsan
export KEELRT_SERVER_PROGRAM=$KEELRT_BUILD_DIR/lib/tests/keel_server_tsan
export TSAN_OPTIONS="suppressions='$KEELRT_ROOT/tests/server/tsan.supp'"
exec python -m pytest -q tests/server "$@"
