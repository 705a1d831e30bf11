"""Element types: ONNX's numbers, NumPy's types, and ONNX Runtime's texts such as "tensor(float)"."""

import numpy as np
from numpy.typing import DTypeLike

from keelrt import _native
from keelrt._errors import InvalidArgument

STRING = 8
NAMES = {number: name for number in range(64) if (name := _native.dtype_name(number))}  # as NumPy has them
_NUMBERS = {name: number for number, name in NAMES.items()}
_ONNX_NAMES = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
    "float6_e2m3fn": "float6e2m3",
    "float6_e3m2fn": "float6e3m2",
}
_known: dict[object, int] = {}  # asking a NumPy type for its name takes microseconds


def number_of(element_type: DTypeLike | int) -> int:
    if isinstance(element_type, int):
        return element_type
    if element_type not in _known:
        name = np.dtype(element_type).name
        if element_type is None or name not in _NUMBERS:
            raise InvalidArgument(f"a tensor cannot hold elements of the type {element_type}")
        _known[element_type] = _NUMBERS[name]
    return _known[element_type]


def tensor_text(number: int) -> str:
    name = NAMES.get(number, "undefined")
    return f"tensor({_ONNX_NAMES.get(name, name.replace('_', ''))})"
