"""The slow paths of _native: whatever the engine cannot use as it lies in memory."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keelrt import _dlpack
from keelrt._errors import InvalidArgument, Unsupported
from keelrt._native import DeviceTensor
from keelrt._values import OrtValue, dense


def extension_type(name: str) -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError:
        raise Unsupported(f"NumPy needs the ml_dtypes package to hold a {name} tensor") from None
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def as_input(name: str, value: Any, declared: np.dtype[Any] | None) -> NDArray[Any] | DeviceTensor:
    """A dense array or tensor. Only lists and plain numbers take the declared type."""
    try:
        if isinstance(value, OrtValue):
            return value._tensor
        if is_foreign(value):
            return dense_tensor(value)
        array = np.asarray(value)
        if declared is not None and not hasattr(value, "dtype") and array.dtype.kind in "biuf":
            array = _converted(array, declared)
    except (ValueError, OverflowError, BufferError) as error:
        raise InvalidArgument(f'input "{name}" cannot be made an array: {error.args[0]}') from None
    return dense(array)


def as_host_array(name: str, value: object, declared: np.dtype[Any]) -> NDArray[Any]:
    """For a tensor within a sequence, a map or an optional."""
    tensor = as_input(name, value, declared)
    return tensor.numpy() if isinstance(tensor, DeviceTensor) else tensor


def unwrapped(value: object) -> object:
    return value._value if isinstance(value, OrtValue) else value


def as_buffer(name: str, value: object) -> object:
    """A tensor over the value's own memory if there can be one, and else the value."""
    if isinstance(value, OrtValue):
        return value._tensor
    try:
        return (is_foreign(value) and _dlpack.for_one_call(value)) or value
    except (InvalidArgument, BufferError) as error:
        raise InvalidArgument(f'the buffer for output "{name}" cannot be shared: {error.args[0]}') from None


def is_foreign(value: object) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray | DeviceTensor | OrtValue)


def dense_tensor(value: Any) -> DeviceTensor:
    """Has the tensor's own library make a contiguous copy if one is needed."""
    tensor = _dlpack.for_one_call(value)
    if tensor is None and hasattr(value, "contiguous"):
        tensor = _dlpack.for_one_call(value.contiguous())
    elif tensor is None and hasattr(value, "copy"):
        tensor = _dlpack.for_one_call(value.copy(order="C"))
    if tensor is None:
        raise InvalidArgument("it is not contiguous")
    return tensor


def by_name(tensors: Mapping[str, object], argument: str) -> dict[str, object]:
    if type(tensors) is not dict and not isinstance(tensors, Mapping):  # The first test is the quick one.
        raise TypeError(f"{argument} must be a dictionary from names to arrays, not {type(tensors).__name__}")
    return dict(tensors)


def as_names(names: Sequence[str]) -> tuple[str, ...]:
    if isinstance(names, str):
        raise TypeError(f"output_names must be a list, such as [{names!r}]")
    return tuple(names)


def encoded_path(path: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise InvalidArgument("a path holds a null character")
    return encoded


def _converted(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        result = array.astype(dtype)
    if dtype.kind in "biu" and not np.array_equal(result, array):
        raise ValueError(f"it holds values that do not fit {dtype}")
    return result
