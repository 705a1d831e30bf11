"""The slow path for inputs: whatever the engine cannot use as it lies in memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from keelrt._errors import InvalidArgument, Unsupported


def extension_type(name: str) -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError:
        raise Unsupported(f"NumPy needs the ml_dtypes package to hold a {name} tensor") from None
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def as_array(name: str, value: object, declared: np.dtype[Any] | None) -> NDArray[Any]:
    """A C-ordered, aligned array in the machine's byte order. Only lists and plain numbers take the declared type."""
    try:
        array = np.asarray(value)
        if declared is not None and not hasattr(value, "dtype") and array.dtype.kind in "biuf":
            array = _converted(array, declared)
    except (ValueError, OverflowError) as error:
        raise InvalidArgument(f'input "{name}" cannot be made an array: {error}') from None
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return np.require(array, dtype, ["C", "A"])


def _converted(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        result = array.astype(dtype)
    if dtype.kind in "biu" and not np.array_equal(result, array):
        raise ValueError(f"it holds values that do not fit {dtype}")
    return result
