"""The arguments of a queued run, as the native module takes them."""

from collections.abc import Mapping
from typing import Any, Protocol

from keelrt import _arrays, _dlpack
from keelrt._errors import InvalidArgument
from keelrt._native import DeviceTensor


class _TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


class _CupyStream(Protocol):
    @property
    def ptr(self) -> int: ...


Stream = int | _TorchStream | _CupyStream


def handle(stream: Stream) -> int:
    address = stream if isinstance(stream, int) else getattr(stream, "cuda_stream", getattr(stream, "ptr", None))
    if not isinstance(address, int) or address < 0:
        raise TypeError(f"stream must be a stream of PyTorch or CuPy, or a CUDA stream's handle, not {stream!r}")
    return address


def tensors(given: Mapping[str, Any], argument: str) -> dict[str, Any]:
    """A new dictionary, in which other libraries' tensors have become DeviceTensors over the same memory."""
    shared = _arrays.by_name(given, argument)
    for name, value in shared.items():
        if type(value) is not DeviceTensor:
            shared[name] = _shared(name, _arrays.unwrapped(value))
    return shared


def _shared(name: str, value: object) -> object:
    if not _arrays.is_foreign(value):
        return value
    try:
        tensor = _dlpack.unordered(value)
    except (InvalidArgument, BufferError) as error:
        raise InvalidArgument(f'"{name}" cannot be shared: {error.args[0]}') from None
    # A contiguous copy would be freed before the run reads it.
    if tensor is None:
        raise InvalidArgument(f'"{name}" is not contiguous, as the tensors of a queued run must be')
    return tensor
