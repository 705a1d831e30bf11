"""The programs of environment-release.yml, which is installed on first use, and a way to run any program."""

import functools
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class ReleaseError(Exception):
    pass


def run(*command: object, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> str:
    """Returns what the command printed, or fails with it. `env` is added to this process's environment."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, env={**os.environ, **(env or {})}, cwd=cwd, capture_output=True, text=True, errors="replace"
    )
    if done.returncode != 0:
        raise ReleaseError(f"{shlex.join(words)} failed with status {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def run_packager(name: str, *arguments: object) -> str:
    """Runs a program of this folder in a process of its own, as scripts/release.sh does."""
    return run(sys.executable, "-m", f"package.{name}", *arguments, env={"PYTHONPATH": str(ROOT / "scripts")})


def cache_folder(variable: str, name: str) -> Path:
    """The folder that the environment variable names, or else that of this name in KeelRT's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get(variable) or cache / "keelrt" / name).absolute()


def conda_environment(file: Path, prefix: Path, platform: str = "linux-64") -> None:
    run(ROOT / "scripts/setup/conda-env.sh", file, prefix, env={"CONDA_SUBDIR": platform})


@functools.cache
def tools() -> Path:
    prefix = cache_folder("KEELRT_RELEASE_ENV", "release")
    conda_environment(ROOT / "environment-release.yml", prefix)
    return prefix


def dotnet(*arguments: object, env: Mapping[str, str] | None = None) -> str:
    """Runs the .NET SDK without telemetry, and without build servers that would outlive it."""
    root = tools() / "lib/dotnet"
    settings = {
        "DOTNET_ROOT": str(root),
        "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
        "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1",
        "DOTNET_GENERATE_ASPNET_CERTIFICATE": "0",
        "DOTNET_NOLOGO": "1",
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
        "MSBUILDDISABLENODEREUSE": "1",
        "UseSharedCompilation": "false",
    }
    return run(root / "dotnet", *arguments, env={**settings, **(env or {})})
