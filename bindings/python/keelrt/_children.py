"""Makes the Python processes that this one starts use KeelRT too."""

import os
import re
import sys
from typing import Any

from keelrt._errors import InvalidArgument
from keelrt._startup import _keelrt_hook as hook


def checked_version(version: str) -> str:
    if not re.fullmatch(r"\d+\.\d+\.\d+", version, re.ASCII):
        raise InvalidArgument(f"the version {version!r} is not of the form {hook.NEWEST_VERSION}")
    return version


def set_environment(version: str | None) -> None:
    """The C library reads the version from there too."""
    if version is not None:
        os.environ[hook.VERSION_VARIABLE] = checked_version(version)
    os.environ.pop(hook.OFF_VARIABLE, None)
    others = os.environ.get("PYTHONPATH", "")
    if others.split(os.pathsep)[0] != hook.FOLDER:
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [hook.FOLDER, others]))


def ignores_environment() -> bool:
    """Whether this Python has one of the flags -E, -I and -S, under which PYTHONPATH starts no code."""
    return bool(sys.flags.ignore_environment or sys.flags.no_site)


def reach_multiprocessing() -> None:
    """Its workers get this Python's flags, and a fork server keeps the environment that it started with."""
    if not (ignores_environment() or "multiprocessing.forkserver" in sys.modules):
        return
    from multiprocessing import spawn

    original = spawn.get_preparation_data
    # A worker unpickles this before it imports the program.
    spawn.get_preparation_data = lambda name: original(name) | {"keelrt": _Installer()}


class _Installer:
    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (hook.installing_code("its parent uses KeelRT", os.environ.get(hook.VERSION_VARIABLE, "")), {})
