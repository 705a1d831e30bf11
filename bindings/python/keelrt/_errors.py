"""An exception class for each status of the C API, ONNX Runtime's names for them, and the warning of notices."""

import os
import sys
import warnings
from collections.abc import Callable
from typing import ClassVar

WARNING_SEVERITY = 2


class Error(Exception):
    """The base of KeelRT's errors. `status` is the value of the C API's KeelrtStatus."""

    status: int
    _onnxruntime_code = "1 : FAIL"
    # Set by replace_onnxruntime(), since programs search messages for ONNX Runtime's opening words.
    _opens_as_onnxruntime: ClassVar[bool] = False

    def __str__(self) -> str:
        opening = f"[ONNXRuntimeError] : {self._onnxruntime_code} : " if self._opens_as_onnxruntime else ""
        return opening + super().__str__()


class Fail(Error):
    """The base of the errors that ONNX Runtime gives no class of their own."""


class RuntimeException(Error):
    """ONNX Runtime's class for running out of memory."""

    _onnxruntime_code = "6 : RUNTIME_EXCEPTION"


class InvalidArgument(Error, ValueError):
    """An option, or an input's name, type, shape or values."""

    status = 1
    _onnxruntime_code = "2 : INVALID_ARGUMENT"


class InvalidBinding(InvalidArgument, RuntimeError):
    """The same for an IOBinding or an OrtValue, where ONNX Runtime raises RuntimeError."""


class NoSuchFile(Error, FileNotFoundError):
    """The model, or its external data, is missing or cannot be read."""

    status = 2
    _onnxruntime_code = "3 : NO_SUCHFILE"


class NotOnnx(Error):
    """Another kind of file, or a truncated one."""

    status = 3
    _onnxruntime_code = "7 : INVALID_PROTOBUF"


class InvalidModel(Error):
    """The model breaks ONNX's rules."""

    status = 4
    _onnxruntime_code = "10 : INVALID_GRAPH"


class Unsupported(Error):
    """The model or the request is valid, but uses something that KeelRT lacks."""

    status = 5
    _onnxruntime_code = "9 : NOT_IMPLEMENTED"


class DeviceUnavailable(Fail, RuntimeError):
    """The device that was asked for cannot be used."""

    status = 6


class DeviceFailure(Fail):
    """The device or its driver failed."""

    status = 7
    _onnxruntime_code = "11 : EP_FAIL"


class OutOfMemory(RuntimeException, Fail, MemoryError):
    """On the host or on the device."""

    status = 8


class InternalError(Fail):
    """A fault in KeelRT."""

    status = 9


class Cancelled(Fail):
    """RunOptions.terminate stopped the run."""

    status = 10


class OperatorFailed(Fail, RuntimeException):
    """A custom operator. The exception of a Python callback is its __cause__."""

    status = 11
    _onnxruntime_code = Fail._onnxruntime_code


InvalidProtobuf = NotOnnx
InvalidGraph = InvalidModel
EPFail = DeviceFailure


class Notice(UserWarning):
    """Something departed from what was asked, or cost unexpected time."""


_CLASSES = {
    error.status: error for base in (Error, Fail) for error in base.__subclasses__() if hasattr(error, "status")
}
_default_severity = WARNING_SEVERITY
_log_callback: Callable[[int, str, str, str, str], object] | None = None


def class_of(status: int) -> type[Error]:
    return _CLASSES.get(status, InternalError)


def notify(message: str) -> None:
    """The warning names the nearest caller outside this package."""
    package, frame, level = os.path.dirname(__file__) + os.sep, sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, Notice, stacklevel=level)


def log_notice(message: str, severity: int) -> None:
    """A notice of the engine, unless the session's log level, or else the default one, asks only for errors."""
    if (severity if severity >= 0 else _default_severity) > WARNING_SEVERITY:
        return
    if _log_callback is None:
        notify(message)
        return
    try:
        _log_callback(WARNING_SEVERITY, "keelrt", "", "", message)
    except Exception as error:  # A run that has succeeded keeps its outputs.
        notify(f"{message} (The logging callback raised {error!r}.)")


def set_default_logger_severity(severity: int, /) -> None:
    """From 0 (verbose) to 4 (fatal). Above 2, engines' notices are dropped."""
    global _default_severity
    if not 0 <= severity <= 4:
        raise InvalidArgument(f"the severity is {severity}, but must be from 0 (verbose) to 4 (fatal)")
    _default_severity = severity


def set_default_logger_callback(
    callback: Callable[[int, str, str, str, str], object] | None, severity: int = WARNING_SEVERITY
) -> None:
    """Engines' notices go to `callback(severity, category, logid, location, message)`. None restores warnings."""
    global _log_callback
    if callback is not None:
        if not callable(callback):
            raise TypeError(f"the logging callback must be callable or None, not {type(callback).__name__}")
        set_default_logger_severity(severity)
    _log_callback = callback
