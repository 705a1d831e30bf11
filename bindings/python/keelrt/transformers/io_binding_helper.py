"""Conversions between the names of element types. Only those for PyTorch import it."""

from typing import Any

import numpy as np

from keelrt import InferenceSession, _arrays, _dtypes

_NUMBERS = {_dtypes.tensor_text(number): number for number in _dtypes.NAMES}


class TypeHelper:
    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        if ort_type not in _NUMBERS:
            raise ValueError(f"{ort_type} is not a tensor of numbers")
        return _NUMBERS[ort_type]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[Any]:
        return _numpy_type(_dtypes.NAMES[TypeHelper.ort_type_to_onnx_type(ort_type)])

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return _torch_type(_dtypes.NAMES[TypeHelper.ort_type_to_onnx_type(ort_type)])

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: type[Any] | np.dtype[Any]) -> Any:
        return _torch_type(np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: object) -> type[Any]:
        return _numpy_type(str(torch_type).removeprefix("torch."))

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_among({each.name: each.type for each in ort_session.get_inputs()}, name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_among({each.name: each.type for each in ort_session.get_outputs()}, name)

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return {name: TypeHelper.ort_type_to_onnx_type(text) for name, text in _types_of(ort_session).items()}

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, type[Any]]:
        return {name: TypeHelper.ort_type_to_numpy_type(text) for name, text in _types_of(ort_session).items()}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {name: TypeHelper.ort_type_to_torch_type(text) for name, text in _types_of(ort_session).items()}


def _types_of(session: InferenceSession) -> dict[str, str]:
    return {each.name: each.type for each in session.get_inputs() + session.get_outputs()}


def _type_among(types: dict[str, str], name: str) -> str:
    if name not in types:
        raise ValueError(f'"{name}" is not among {list(types)}')
    return types[name]


def _numpy_type(name: str) -> type[Any]:
    return (np.dtype(name) if hasattr(np, name) else _arrays.extension_type(name)).type


def _torch_type(name: str) -> Any:
    import torch

    if not hasattr(torch, name):
        raise ValueError(f"PyTorch has no type {name}")
    return getattr(torch, name)
