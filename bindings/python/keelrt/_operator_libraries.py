"""Libraries of custom operators that were written for ONNX Runtime. They call KeelRT's version of its C API."""

import contextlib
import ctypes
import functools
import hashlib
import importlib.util
import os
import shutil
import sys
import tempfile
import weakref
from pathlib import Path
from typing import Any

from keelrt._arrays import encoded_path
from keelrt._errors import OperatorFailed
from keelrt._replace import C_LIBRARY
from keelrt._startup import _keelrt_hook as hook


class Library:
    """`address` is that of its KeelrtOperators."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        given = os.fspath(path)
        # A bare name is for the system's search, unless it names a file here.
        self._path = os.path.abspath(given) if os.path.dirname(given) or os.path.isfile(given) else given
        may_be_shared = not hook.installed() and importlib.util.find_spec(hook.NAME) and os.path.isfile(self._path)
        operators, error = ctypes.c_void_p(), ctypes.create_string_buffer(4096)
        loaded = _c_api().keelrt_ort_load_operators(
            encoded_path(_load_own_copy(self._path) if may_be_shared else self._path),
            ctypes.byref(operators),
            error,
            ctypes.c_size_t(len(error)),
        )
        if not loaded:
            raise OperatorFailed(f"{given}: {error.value.decode(errors='replace')}")
        self.address = operators.value
        # A daemon thread may still be running the operators at exit.
        weakref.finalize(self, _c_api().keelrt_ort_release_operators, ctypes.c_void_p(loaded)).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Library, (self._path,)


@functools.cache
def _c_api() -> ctypes.PyDLL:
    """It is called with the GIL, since a library's registration may use Python."""
    library = ctypes.PyDLL(C_LIBRARY)
    library.keelrt_ort_load_operators.restype = ctypes.c_void_p
    library.keelrt_ort_release_operators.restype = None
    return library


@functools.cache
def _load_own_copy(path: str) -> str:
    """A library keeps one runtime's API in a global variable, and crashes if ONNX Runtime then uses it too.

    Returns the name under which the system knows the copy.
    """
    try:
        # Its dependencies may be found only from its own folder, and the copy then shares them.
        ctypes.CDLL(path)
    except OSError:
        return path  # The caller's attempt reports why.
    with tempfile.TemporaryDirectory(prefix="keelrt-") as folder:
        copy = shutil.copy(path, folder)
        if sys.platform == "win32":
            # Windows deletes no file that is loaded, so all of a user's processes share one copy.
            lasting = Path(folder).with_name(f"keelrt-{hashlib.sha256(Path(copy).read_bytes()).hexdigest()[:32]}.dll")
            with contextlib.suppress(FileExistsError):
                os.rename(copy, lasting)
            copy = str(lasting)
        try:
            ctypes.CDLL(copy)
        except OSError as error:
            raise OperatorFailed(f"{path}: its private copy cannot be loaded; set TMPDIR elsewhere: {error}") from None
    return copy
