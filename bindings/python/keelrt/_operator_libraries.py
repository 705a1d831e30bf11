"""Libraries of custom operators that were written for ONNX Runtime. They call KeelRT's version of its C API."""

import ctypes
import functools
import importlib.util
import os
import weakref
from typing import Any

from keelrt import _private_copy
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
            encoded_path(_private_copy.load(self._path) if may_be_shared else self._path),
            ctypes.byref(operators),
            error,
            ctypes.c_size_t(len(error)),
        )
        if not loaded:
            raise OperatorFailed(f"{given}: {error.value.decode(errors='replace')}")
        self.address = operators.value
        release = weakref.finalize(self, _c_api().keelrt_ort_release_operators, ctypes.c_void_p(loaded))
        release.atexit = False  # type: ignore[misc]  # A daemon thread may still be running the operators at exit.

    def __reduce__(self) -> tuple[Any, ...]:
        return Library, (self._path,)


@functools.cache
def _c_api() -> ctypes.PyDLL:
    """It is called with the GIL, since a library's registration may use Python."""
    library = ctypes.PyDLL(C_LIBRARY)
    library.keelrt_ort_load_operators.restype = ctypes.c_void_p
    library.keelrt_ort_release_operators.restype = None
    return library
