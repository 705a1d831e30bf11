# Puts the toolchain of environment.yml on the PATH, after creating or updating it if need be. For bash and zsh:
#
#     . scripts/env.sh
#
# KEELRT_ENV names its folder.

KEELRT_ROOT=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]:-$0}")/.." >/dev/null && pwd)
KEELRT_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/keelrt
KEELRT_ENV=$(realpath --canonicalize-missing --no-symlinks "${KEELRT_ENV:-$KEELRT_CACHE/env}")
"$KEELRT_ROOT/scripts/setup/conda-env.sh" "$KEELRT_ROOT/environment.yml" "$KEELRT_ENV" || return 1
"$KEELRT_ROOT/scripts/setup/fetch-source.sh" "$KEELRT_ENV" re2 || return 1
"$KEELRT_ROOT/scripts/setup/fetch-source.sh" "$KEELRT_ENV" pocketfft || return 1

# Not conda's own activation: its CXXFLAGS and LDFLAGS would tie the binaries to this folder.
export KEELRT_ENV PATH=$KEELRT_ENV/bin:$PATH CONDA_PREFIX=$KEELRT_ENV CMAKE_PREFIX_PATH=$KEELRT_ENV
export CC=$KEELRT_ENV/bin/x86_64-conda-linux-gnu-gcc CXX=$KEELRT_ENV/bin/x86_64-conda-linux-gnu-g++
export PYTHONNOUSERSITE=1
# ONNX Runtime, which tests and benchmarks run, would report each process to its maker.
export ORT_DISABLE_TELEMETRY=1
# These let checkouts share compiled objects.
export CCACHE_BASEDIR=$KEELRT_ROOT CCACHE_NOHASHDIR=1
