"""KeelRT runs ONNX models on NVIDIA GPUs and on CPUs, through the API of ONNX Runtime."""

from keelrt._errors import (
    DeviceFailure,
    DeviceUnavailable,
    Error,
    InternalError,
    InvalidArgument,
    InvalidModel,
    NoSuchFile,
    Notice,
    NotOnnx,
    OutOfMemory,
    Unsupported,
)
from keelrt._native import DeviceTensor, build_info, stages
from keelrt._native import version as _version
from keelrt._session import Ceilings, EngineInfo, InferenceSession, NodeArg, SessionOptions, Step, dump

__version__ = _version()

__all__ = [
    "Ceilings",
    "DeviceFailure",
    "DeviceTensor",
    "DeviceUnavailable",
    "EngineInfo",
    "Error",
    "InferenceSession",
    "InternalError",
    "InvalidArgument",
    "InvalidModel",
    "NoSuchFile",
    "NodeArg",
    "NotOnnx",
    "Notice",
    "OutOfMemory",
    "SessionOptions",
    "Step",
    "Unsupported",
    "build_info",
    "dump",
    "stages",
]
