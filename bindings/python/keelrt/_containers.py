"""Python's side of passing strings and maps."""

from collections.abc import Mapping

import numpy as np

from keelrt._errors import InvalidArgument


def _not_strings(name: str, cause: object) -> InvalidArgument:
    return InvalidArgument(f'input "{name}" cannot be made an array of strings: {cause}')


def shape_and_elements(name: str, value: object) -> tuple[tuple[int, ...], list[object]]:
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind not in "OUST":
        raise InvalidArgument(f'input "{name}" was given type {dtype}; the model declares string')
    try:
        array = np.asarray(value, dtype=object)
    except ValueError as error:
        raise _not_strings(name, error) from None
    return array.shape, array.ravel().tolist()


def encoded(name: str, element: object) -> bytes:
    """In an array of objects, anything but bytes stands for its str()."""
    if isinstance(element, list | tuple | np.ndarray):
        raise _not_strings(name, "its rows differ in length")
    try:
        return str(element).encode(errors="surrogateescape")
    except ValueError as error:
        raise _not_strings(name, error) from None


def keys_and_values(name: str, value: object) -> tuple[list[object], list[object]]:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if not isinstance(value, Mapping):
        raise InvalidArgument(f'input "{name}" is a map, so it must be given as one dictionary')
    return list(value.keys()), list(value.values())
