#!/usr/bin/env bash
# Installs the cross compiler of PORT, which is linux-arm64 or windows-x64, and builds the port in FOLDER.
#
#     scripts/port.sh PORT FOLDER [TARGET...] [-DVARIABLE=VALUE...]
#
# The default target is what the packages hold. With -DKEELRT_FATBINS_FROM=BUILD it gets that build's GPU kernels.
# With -DKEELRT_PYTHON=OFF it installs no Python for the port, and there is no wheel.
set -euo pipefail
. "$(dirname "$0")/env.sh"

case ${1:-} in
  linux-arm64) platform=linux-aarch64 ;;
  windows-x64) platform=win-64 ;;
  *) sed -nE '2,7 s/^# ?//p' "$0" >&2 && exit 2 ;;
esac
port=$1 build=$(realpath --canonicalize-missing "${2:?Name the folder to build in}") targets=() settings=()
for argument in "${@:3}"; do
  [[ $argument == -* ]] && settings+=("$argument") || targets+=("$argument")
done

KEELRT_PORTS=$(realpath --canonicalize-missing --no-symlinks "${KEELRT_PORTS:-$KEELRT_CACHE/ports}")
export KEELRT_PORTS
cd "$KEELRT_ROOT"
scripts/setup/conda-env.sh "ports/$port/tools.yml" "$KEELRT_PORTS/$port/tools"
CONDA_SUBDIR=$platform scripts/setup/conda-env.sh "ports/$port/libraries.yml" "$KEELRT_PORTS/$port/libraries"
if [[ " ${settings[*]} " != *" -DKEELRT_PYTHON=OFF "* ]]; then
  pythons=$(PYTHONPATH=scripts python -m package.pythons "$port")
  settings=(-DKEELRT_PYTHON=ON -DKEELRT_PYTHONS="$pythons" "${settings[@]}")
fi

cmake --preset "$port" -B "$build" "${settings[@]}"
cmake --build "$build" --parallel "$(scripts/setup/jobs.sh)" --target "${targets[@]:-keelrt_installed}"
