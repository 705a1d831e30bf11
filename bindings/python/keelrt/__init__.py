"""KeelRT runs ONNX models on NVIDIA GPUs and on CPUs, through the API of ONNX Runtime."""

from keelrt._binding import IOBinding
from keelrt._build import build
from keelrt._dlpack import from_dlpack
from keelrt._environment import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    gpus,
    preload_dlls,
    print_debug_info,
    set_default_logger_verbosity,
    set_seed,
)
from keelrt._errors import (
    Cancelled,
    DeviceFailure,
    DeviceUnavailable,
    EPFail,
    Error,
    Fail,
    InternalError,
    InvalidArgument,
    InvalidBinding,
    InvalidGraph,
    InvalidModel,
    InvalidProtobuf,
    NoSuchFile,
    Notice,
    NotOnnx,
    OperatorFailed,
    OutOfMemory,
    RuntimeException,
    Unsupported,
    set_default_logger_callback,
    set_default_logger_severity,
)
from keelrt._generator import Generator
from keelrt._native import DeviceTensor, build_info, stages
from keelrt._operators import OperatorOutput
from keelrt._options import (
    BuildOptions,
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from keelrt._providers import get_all_providers, get_available_providers, get_device
from keelrt._records import (
    Batching,
    BuildInfo,
    Ceilings,
    DeviceInfo,
    EngineInfo,
    ModelMetadata,
    NodeArg,
    Origin,
    OutputCheck,
    Step,
    Verification,
)
from keelrt._session import InferenceSession, dump
from keelrt._values import OrtDevice, OrtDeviceVendorId, OrtValue, copy_tensors

__version__ = get_version_string()

__all__ = [
    "Batching",
    "BuildInfo",
    "BuildOptions",
    "Cancelled",
    "Ceilings",
    "DeviceFailure",
    "DeviceInfo",
    "DeviceTensor",
    "DeviceUnavailable",
    "EPFail",
    "EngineInfo",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "Generator",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InternalError",
    "InvalidArgument",
    "InvalidBinding",
    "InvalidGraph",
    "InvalidModel",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "NotOnnx",
    "Notice",
    "OperatorFailed",
    "OperatorOutput",
    "Origin",
    "OrtDevice",
    "OrtDeviceVendorId",
    "OrtValue",
    "OutOfMemory",
    "OutputCheck",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "Step",
    "Unsupported",
    "Verification",
    "build",
    "build_info",
    "copy_tensors",
    "disable_telemetry_events",
    "dump",
    "enable_telemetry_events",
    "from_dlpack",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "gpus",
    "preload_dlls",
    "print_debug_info",
    "replace_onnxruntime",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
    "stages",
]


def replace_onnxruntime(version: str | None = None) -> None:
    """Makes `import onnxruntime` give KeelRT, in this process and in those that it starts from now on.

    `version` is the release that it then reports. If ONNX Runtime has been imported, the global names that modules
    took from it are changed too. Objects and subclasses that were made from it stay its own.
    """
    from keelrt._replace import replace

    replace(version)


from keelrt import capi as capi  # noqa: E402 (it takes its names from this module)
