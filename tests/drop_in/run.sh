#!/usr/bin/env bash
# Runs packages that were written for ONNX Runtime on it and on KeelRT's wheel, and compares their answers.
#
#     tests/drop_in/run.sh [--python 3.14] [--wheels FOLDER] [--times] [PYTEST_ARGUMENT...]
#
# They are installed in an environment of their own, of Python 3.11 by default. The wheels are by default those that
# scripts/release.sh leaves in dist/. --times also prints how fast each package is.
set -euo pipefail
. "$(dirname "$0")/../../scripts/env.sh"

version=3.11 wheels=$KEELRT_ROOT/dist
while (($# > 0)); do
  case $1 in
    --python) version=${2:?--python needs a version} && shift ;;
    --wheels) wheels=$(realpath "${2:?--wheels needs a folder}") && shift ;;
    --times) export KEELRT_DROP_IN_TIMES=1 ;;
    *) break ;;
  esac
  shift
done
if ! compgen -G "$wheels/keelrt-*.whl" >/dev/null; then
  echo "There is no wheel of KeelRT in $wheels. Run scripts/release.sh, or name a folder with --wheels." >&2
  exit 1
fi
cd "$KEELRT_ROOT"

# PyTorch's own wheel would bring gigabytes of NVIDIA's libraries.
clean=$KEELRT_CACHE/drop-in/python$version
mkdir -p "$(dirname "$clean")"
printf '%s\n' dependencies: "- python=$version" '- pytorch=2.10.0=cpu_generic*' '- uv' >"$clean.yml"
scripts/setup/conda-env.sh "$clean.yml" "$clean"
install=("$clean/bin/uv" pip install --quiet --python "$clean/bin/python")
"${install[@]}" --requirements tests/drop_in/requirements.txt --excludes tests/drop_in/excluded.txt
"${install[@]}" --compile-bytecode --no-cache --no-deps --no-index --find-links "$wheels" --reinstall keelrt

export KEELRT_DROP_IN_PYTHON=$clean/bin/python KEELRT_DROP_IN_MODELS=$KEELRT_CACHE/drop-in/models
exec python -m pytest -v -rPs tests/drop_in "$@"
