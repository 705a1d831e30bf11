"""An exception class for each status of the C API, and the warning that carries notices."""

import os
import warnings


class Error(Exception):
    """The base of KeelRT's errors. `status` is the value of the C API's KeelrtStatus."""

    status: int


class InvalidArgument(Error, ValueError):
    """An option, or an input's name, type, shape or values."""

    status = 1


class NoSuchFile(Error, FileNotFoundError):
    """The model, or its external data, is missing or cannot be read."""

    status = 2


class NotOnnx(Error):
    """Another kind of file, or a truncated one."""

    status = 3


class InvalidModel(Error):
    """The model breaks ONNX's rules."""

    status = 4


class Unsupported(Error):
    """The model is valid, but uses something that KeelRT lacks."""

    status = 5


class DeviceUnavailable(Error):
    """The device that was asked for cannot be used."""

    status = 6


class DeviceFailure(Error):
    """The device or its driver failed."""

    status = 7


class OutOfMemory(Error, MemoryError):
    """On the host or on the device."""

    status = 8


class InternalError(Error):
    """A fault in KeelRT."""

    status = 9


class Notice(UserWarning):
    """Something departed from what was asked, or cost unexpected time."""


_CLASSES = {error.status: error for error in Error.__subclasses__()}


def class_of(status: int) -> type[Error]:
    return _CLASSES.get(status, InternalError)


def notify(message: str) -> None:
    warnings.warn(message, Notice, stacklevel=1, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))
