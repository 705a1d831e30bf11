"""Libraries of custom operators that were written for ONNX Runtime. They call KeelRT's version of its C API."""

import atexit
import ctypes
import functools
import os
import shutil
import sys
import tempfile
import weakref
from pathlib import Path
from typing import Any

from keelrt._arrays import encoded_path
from keelrt._errors import OperatorFailed, Unsupported


class Library:
    """`address` is that of its KeelrtOperators."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        given = os.fspath(path)
        # A bare name is for the system's search, unless it names a file here.
        self._path = os.path.abspath(given) if os.path.dirname(given) or os.path.isfile(given) else given
        shares_process = _has_onnxruntime() and os.path.isfile(self._path)
        operators, error = ctypes.c_void_p(), ctypes.create_string_buffer(4096)
        loaded = _c_api().keelrt_ort_load_operators(
            encoded_path(_own_copy(self._path) if shares_process else self._path),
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
    name = "onnxruntime.dll" if sys.platform == "win32" else "libonnxruntime.so*"
    for folder in ("capi", "lib/keelrt-onnxruntime"):
        for path in (Path(__file__).parent / folder).glob(name):
            library = ctypes.PyDLL(str(path))
            library.keelrt_ort_load_operators.restype = ctypes.c_void_p
            library.keelrt_ort_release_operators.restype = None
            return library
    raise Unsupported(f"this installation of KeelRT lacks {name}, which libraries of custom operators need")


def _has_onnxruntime() -> bool:
    """Whether `onnxruntime` has been imported, and is not KeelRT under that name."""
    module = sys.modules.get("onnxruntime")
    return module is not None and not hasattr(module, "OperatorOutput")


@functools.cache
def _own_copy(path: str) -> str:
    """A library keeps one runtime's API in a global variable, and crashes if it is then used by another."""
    try:
        # Its dependencies may be found only from its own folder, and the copy then shares them.
        ctypes.CDLL(path)
    except OSError:
        return path
    folder = tempfile.mkdtemp(prefix="keelrt-")
    atexit.register(_remove, folder, os.getpid())
    return shutil.copy(path, folder)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
