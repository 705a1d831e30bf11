#!/usr/bin/env bash
# Builds KeelRT, sets up its peers in $KEELRT_PEERS, and runs compare.py with the given arguments, or gpu_targets.py if
# the first is `targets`, or explain_accuracy.py if it is `explain`, or image_job.py if it is `images`, or cliffs.py if it
# is `cliffs`.
set -euo pipefail
. "$(dirname "$0")/../scripts/env.sh"

script=compare.py
if [[ ${1:-} == cliffs ]]; then
  script=cliffs.py
  shift
elif [[ ${1:-} == targets ]]; then
  script=gpu_targets.py
  shift
elif [[ ${1:-} == explain ]]; then
  script=studies/explain_accuracy.py
  shift
elif [[ ${1:-} == images ]]; then
  script=studies/image_job.py
  shift
fi

peers=${KEELRT_PEERS:-$KEELRT_CACHE/peers}
"$KEELRT_ROOT/scripts/setup/conda-env.sh" "$KEELRT_ROOT/bench/environment.yml" "$peers"
requirements=$KEELRT_ROOT/bench/requirements.txt wheels=$peers-wheels
if ! cmp -s "$requirements" "$wheels/requirements.txt"; then
  "$peers/bin/python" -m pip install --quiet --no-deps --upgrade --target "$wheels" -r "$requirements" >&2
  cp "$requirements" "$wheels"
fi
export PYTHONPATH=$KEELRT_ROOT/bench:$wheels${PYTHONPATH:+:$PYTHONPATH}
[[ -n ${KEELRT_BUILD_DIR:-} ]] || "$KEELRT_ROOT/scripts/build.sh" release keelrt_python keelrt_cli >&2
exec "$peers/bin/python" "$KEELRT_ROOT/bench/$script" "$@"
