"""Other libraries' tensors as DeviceTensors over the same memory."""

from collections.abc import Callable
from typing import Any

from keelrt import _native
from keelrt._errors import InvalidArgument
from keelrt._native import DeviceTensor

_CUDA_DEVICE_TYPES = (2, 13)  # plain and managed
# Every run and copy follows the work on CUDA's legacy default stream, which DLPack numbers so.
_DEFAULT_STREAM = 1
_NO_ORDERING = -1


def from_dlpack(tensor: object, /) -> DeviceTensor:
    """Shares the memory of a dense tensor of PyTorch, CuPy or another library that has DLPack, or of a capsule.

    On a GPU, each later use of the result, but for enqueue(), follows the work on the library's current stream.
    """
    if isinstance(tensor, DeviceTensor):
        return tensor
    if hasattr(tensor, "__dlpack__"):
        export = _exporter(tensor)
        shared = _native.from_capsule(export(), export if _is_on_gpu(tensor) else None)
    elif type(tensor).__name__ == "PyCapsule":
        shared = _native.from_capsule(tensor)
    else:
        raise TypeError(f"{type(tensor).__name__} has no __dlpack__ method and is not a capsule")
    if shared is None:
        raise InvalidArgument("the tensor is not contiguous, so its memory cannot be shared")
    return shared


def for_one_call(tensor: Any) -> DeviceTensor | None:
    """None if it is not dense and in row-major order."""
    return _native.from_capsule(_exporter(tensor)())


def unordered(tensor: Any) -> DeviceTensor | None:
    """As for_one_call(), but no stream waits for the producer's, which a capture would not allow."""
    return _native.from_capsule(_exporter(tensor, _NO_ORDERING)())


def _is_on_gpu(tensor: Any) -> bool:
    return tensor.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES


def _exporter(tensor: Any, stream: int = _DEFAULT_STREAM) -> Callable[[], object]:
    """Exporting also makes `stream` wait for the producer's current one."""
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()
    ordering = {"stream": stream} if _is_on_gpu(tensor) else {}

    def export() -> object:
        try:
            return tensor.__dlpack__(max_version=(1, 0), **ordering)
        except TypeError:  # from before version 1
            return tensor.__dlpack__(**ordering)

    return export
