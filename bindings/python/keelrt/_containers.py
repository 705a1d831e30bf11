"""Python's side of passing strings and maps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keelrt._errors import InvalidArgument


def encoded_strings(name: str, value: object) -> tuple[tuple[int, ...], list[bytes]]:
    """The shape and the elements. In an array of objects, anything but bytes stands for its str()."""
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind not in "OUST":
        raise InvalidArgument(f'input "{name}" was given type {dtype}; the model declares string')
    try:
        array = np.asarray(value, dtype=object)
        if any(isinstance(each, list | tuple | np.ndarray) for each in array.flat):
            raise ValueError("its rows differ in length")
        texts = [each if isinstance(each, bytes) else str(each).encode(errors="surrogateescape") for each in array.flat]
    except ValueError as error:
        raise InvalidArgument(f'input "{name}" cannot be made an array of strings: {error}') from None
    return array.shape, texts


def string_array(texts: list[str], shape: tuple[int, ...]) -> NDArray[Any]:
    return np.array(texts, dtype=object).reshape(shape)


def keys_and_values(name: str, value: object) -> tuple[list[object], list[object]]:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if not isinstance(value, Mapping):
        raise InvalidArgument(f'input "{name}" is a map, so it must be given as one dictionary')
    return list(value.keys()), list(value.values())
