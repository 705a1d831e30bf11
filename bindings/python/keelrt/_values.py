"""OrtValue: a value that stays where it is between runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from keelrt import _dlpack, _dtypes, _native
from keelrt._errors import InvalidArgument, InvalidBinding, Unsupported
from keelrt._native import DeviceTensor

CPU_ORDINAL = -1


def ordinal_of(device_type: str, device_id: int) -> int:
    """The number by which _native knows a device."""
    match device_type.lower():
        case "cpu":
            return CPU_ORDINAL
        case "cuda" | "gpu" if device_id >= 0:
            return device_id
        case "cuda" | "gpu":
            raise InvalidArgument(f"device_id is {device_id}, but GPUs are numbered from 0")
    raise Unsupported(f'KeelRT has no device type {device_type!r}; it has "cpu" and "cuda"')


def over_array(array: NDArray[Any], element_type: int = 0) -> DeviceTensor:
    """Shares the array's memory if it is C-ordered, aligned and in the machine's byte order, and else copies it."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"a NumPy array is needed, not {type(array).__name__}")
    return _native.over_array(dense(array), element_type)


def dense(array: NDArray[Any]) -> NDArray[Any]:
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return np.require(array, dtype, ["C", "A"])


class OrtDeviceVendorId(IntEnum):
    """PCI's numbers."""

    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


@dataclass(frozen=True)
class OrtDevice:
    _ordinal: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        return OrtDevice(ordinal_of(ort_device_name, device_id))

    def device_id(self) -> int:
        return max(self._ordinal, 0)

    def device_type(self) -> int:
        """0 for the CPU and 1 for a GPU."""
        return int(self._ordinal != CPU_ORDINAL)

    def device_vendor_id(self) -> int:
        return OrtDeviceVendorId.NONE if self._ordinal == CPU_ORDINAL else OrtDeviceVendorId.NVIDIA


class OrtValue:
    """A tensor of numbers on the host or a GPU; or another kind of output, as run() would give it; or no value."""

    def __init__(self, value: object = None, type_text: str = "") -> None:
        self._value = value
        self._type_text = type_text  # of what is no DeviceTensor

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        """On the CPU it shares the memory of a contiguous array."""
        tensor, ordinal = over_array(numpy_obj), ordinal_of(device_type, device_id)
        return cls(tensor if ordinal == CPU_ORDINAL else tensor._copy_to(ordinal))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], /, onnx_element_type: int) -> Self:
        """Reads the array's bytes as another type of the same size, such as bfloat16."""
        return cls(over_array(data, onnx_element_type))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        """Uninitialised."""
        return cls(_native.allocate(ordinal_of(device_type, device_id), _dtypes.number_of(element_type), shape))

    @classmethod
    def from_dlpack(cls, data: object, /, is_bool_tensor: bool = False) -> Self:
        """As keelrt.from_dlpack(). `is_bool_tensor` is only accepted for a tensor whose type says so too."""
        tensor = _dlpack.from_dlpack(data)
        if is_bool_tensor and tensor.dtype != np.bool_:
            raise Unsupported(f"is_bool_tensor cannot turn {tensor.dtype} into bool; export the bool tensor itself")
        return cls(tensor)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return self._tensor.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    def to_dlpack(self) -> Any:
        """A capsule. Its consumer's stream is unknown, so later uses of this value wait for the whole GPU."""
        return self._tensor.__dlpack__(stream=-1)

    @property
    def _ortvalue(self) -> Self:
        """ONNX Runtime has its DLPack methods on this inner object."""
        return self

    @property
    def _tensor(self) -> DeviceTensor:
        if not isinstance(self._value, DeviceTensor):
            raise InvalidBinding(f"the OrtValue holds {self._type_text or 'no value'}, not a tensor of numbers")
        return self._value

    def numpy(self) -> NDArray[Any]:
        """On the CPU the array shares this value's memory; from a GPU it is a copy."""
        if isinstance(self._value, np.ndarray):
            return self._value
        return self._tensor._shared_array() if self._tensor._ordinal == CPU_ORDINAL else self._tensor.numpy()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is None:  # which NumPy 1's array() does not take
            return np.asarray(self.numpy(), dtype)
        if not copy and self.device_name() != "cpu":
            raise InvalidArgument("the OrtValue is on a GPU, so an array of it must be a copy")
        return np.array(self.numpy(), dtype, copy=copy)

    def update_inplace(self, np_arr: "NDArray[Any] | OrtValue") -> None:
        """Overwrites the elements with as many of the same type."""
        try:
            self._tensor._copy_from(np_arr._tensor if isinstance(np_arr, OrtValue) else over_array(np_arr))
        except InvalidArgument as error:
            raise InvalidBinding(*error.args) from None

    def shape(self) -> list[int]:
        return list(self._value.shape if isinstance(self._value, np.ndarray) else self._tensor.shape)

    def data_type(self) -> str:
        return self._type_text or _dtypes.tensor_text(self.element_type())

    def element_type(self) -> int:
        return _dtypes.STRING if isinstance(self._value, np.ndarray) else self._tensor._element_type

    def data_ptr(self) -> int:
        return self._tensor.data_ptr()

    def device_name(self) -> str:
        return "cuda" if isinstance(self._value, DeviceTensor) and self._value._ordinal != CPU_ORDINAL else "cpu"

    def tensor_size_in_bytes(self) -> int:
        return self._tensor.nbytes

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, DeviceTensor | np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and "map(" not in self._type_text

    def is_sparse_tensor(self) -> bool:
        return False


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    """Copies each value into its partner, between any two devices."""
    if len(src) != len(dst):
        raise InvalidArgument(f"there are {len(src)} sources and {len(dst)} destinations")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)
