#!/usr/bin/env bash
# Makes the conda environment in the folder PREFIX hold FILE's packages from conda-forge, unless it already does.
# A `pip:` list must come last in FILE.
#
#     scripts/setup/conda-env.sh FILE PREFIX
#
# A copy of FILE is stored in the environment as the last step, so an interrupted run is never taken for a finished one.
set -euo pipefail

file=$1 prefix=${2%/}
stamp=$prefix/conda-meta/keelrt-environment.yml
unfinished=$prefix.unfinished

cmp -s "$file" "$stamp" && exit 0

# The shell hooks of these tools define functions, which a script does not inherit, and these variables.
for candidate in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
  tool=$(command -v "$candidate") && break
done
if [[ -z $tool ]]; then
  cat >&2 <<END
KeelRT gets its compiler and libraries from conda-forge, which needs micromamba, mamba or conda. None is on the PATH.
Install one and run this again. The smallest is micromamba, a single file that needs no root:
    https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html
END
  exit 1
fi

mkdir -p "$(dirname "$prefix")"
exec {lock}>"$prefix.lock"
flock "$lock"
cmp -s "$file" "$stamp" && exit 0

# Only a folder that this script began is ever removed.
[[ ! -e $unfinished ]] || rm -rf "$prefix"
[[ ! -d $prefix ]] || rmdir --ignore-fail-on-non-empty "$prefix"

if [[ -d $prefix/conda-meta ]]; then
  echo "Updating the environment in $prefix from $file" >&2
  rm -f "$stamp"
  action=install
elif [[ -e $prefix ]]; then
  echo "$prefix exists but is not a conda environment. Remove it, or choose another folder." >&2
  exit 1
else
  echo "Creating the environment in $prefix from $file (once; this takes a few minutes)" >&2
  touch "$unfinished"
  action=create
fi

# The three tools read an environment file each in its own way, but agree on a list of packages.
mapfile -t packages < <(sed -nE '/- pip:/q; /^dependencies:/,$ s/^ *- ([^[:space:]]+).*/\1/p' "$file")
mapfile -t wheels < <(sed -nE '1,/- pip:/d; s/^ *- ([^[:space:]]+).*/\1/p' "$file")
if ! "$tool" $action --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" >&2; then
  echo "$(basename "$tool") could not install the packages of $file. Its reason is above." >&2
  exit 1
fi
if ((${#wheels[@]} > 0)) && ! "$prefix/bin/python" -s -m pip install --quiet --root-user-action=ignore "${wheels[@]}" >&2; then
  echo "pip could not install the packages of $file. Its reason is above." >&2
  exit 1
fi
rm -f "$unfinished"
cp "$file" "$stamp"
