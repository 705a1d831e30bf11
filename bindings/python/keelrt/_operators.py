"""ONNX functions and Python callbacks as custom operators."""

import operator
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from keelrt import _dtypes
from keelrt._errors import InvalidArgument, NoSuchFile


class Proto(Protocol):
    def SerializeToString(self) -> bytes: ...


@dataclass(frozen=True)
class OperatorOutput:
    """What a callback promises about one output. What it leaves out is taken from the model's declarations."""

    dtype: DTypeLike | None = None  # `str` for strings
    shape: Sequence[int | None] | None = None  # None for a size that the data decides
    like: int | None = None  # the input whose shape it has, and whose type unless dtype is given


class Callback:
    """What _native reads."""

    def __init__(
        self, domain: str, op_type: str, function: Callable[..., object], outputs: Sequence[OperatorOutput]
    ) -> None:
        if not (isinstance(domain, str) and isinstance(op_type, str) and callable(function)):
            raise TypeError("register_callback takes a domain and an operator's name, both str, and then a function")
        self.domain, self.op_type, self.function = domain, op_type, function
        self.outputs = [_promise(output) for output in outputs]


def functions_in(source: Proto | bytes | str | os.PathLike[str]) -> bytes:
    if isinstance(source, bytes):
        return source
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "SerializeToString"):
            raise TypeError(f"functions are given as an ONNX proto, bytes or a path, not as {type(source).__name__}")
        return source.SerializeToString()
    try:
        with open(source, "rb") as file:
            return file.read()
    except OSError as error:
        raise NoSuchFile(f"{os.fspath(source)}: {error.strerror}") from None


def as_output(value: object, dtype: np.dtype[Any] | None) -> NDArray[Any]:
    """Arrays keep their type, so that a wrong one is noticed. Python's own numbers take `dtype`; None is strings."""
    if dtype is None and not hasattr(value, "dtype"):
        return np.asarray(value, object)
    array = np.asarray(value)
    if array.dtype.kind in "OUST":
        if dtype is not None:
            raise TypeError(f"an output must hold {dtype}, but is {type(value).__name__} of {array.dtype}")
        return array
    if dtype is not None and not hasattr(value, "dtype"):
        if (
            array.size
            and not np.can_cast(array.dtype, dtype, "same_kind")
            and (array.dtype.kind, dtype.kind) != ("i", "u")
        ):
            raise TypeError(f"an output must hold {dtype}, but holds {array.dtype}")
        array = np.asarray(value, dtype)
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])


def failure_text(error: BaseException) -> str:
    text = f"its callback failed with {type(error).__name__}: {error}".removesuffix(": ")
    return text.encode(errors="replace").decode()


def _promise(output: OperatorOutput) -> tuple[int, int | None, list[int] | None]:
    if not isinstance(output, OperatorOutput):
        raise TypeError(f"an output is described by a keelrt.OperatorOutput, not by {output!r}")
    like = None if output.like is None else operator.index(output.like)
    if like is not None and (not 0 <= like < 2**31 or output.shape is not None):
        raise InvalidArgument(f"like must be the index of an input, and stands in place of a shape: {output}")
    shape = None if output.shape is None else [-1 if size is None else operator.index(size) for size in output.shape]
    if output.dtype is None:
        return 0, like, shape
    is_text = not isinstance(output.dtype, int) and np.dtype(output.dtype).kind in "OUST"
    return _dtypes.STRING if is_text else _dtypes.number_of(output.dtype), like, shape
