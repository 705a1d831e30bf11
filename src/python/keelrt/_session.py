"""InferenceSession and the plain records that it takes and returns."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keelrt import _native
from keelrt._errors import DeviceUnavailable, InvalidArgument, notify
from keelrt._native import DeviceTensor
from keelrt._providers import Provider, ProviderOptions, devices_for, providers_for

type Feed = Mapping[str, ArrayLike | DeviceTensor]


@dataclass(slots=True, kw_only=True)
class SessionOptions:
    """An empty string or a zero selects the default."""

    intra_op_num_threads: int = 0
    device: str = ""  # "auto", "cpu", "cuda" or "cuda:N"; overrides a session's providers
    precision: str = ""  # "fp32", "tf32", "fp16" or "bf16"
    cpu_isa: str = ""  # forces "baseline", "avx2" or "avx512"
    gpu_tier: str = ""  # forces "fma", "mma75", "mma" or "hopper"


@dataclass(frozen=True)
class NodeArg:
    """An input or output as the model declares it. An axis is a size, a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class EngineInfo:
    device: str
    device_name: str
    reason: str  # why this device was chosen
    kernels: str  # the instruction set or GPU tier
    precision: str


@dataclass(frozen=True)
class Step:
    """One kernel of a run."""

    kernel: str
    device: str
    nodes: str
    flops: float
    bytes: float
    seconds: float


@dataclass(frozen=True)
class Ceilings:
    flops_per_second: float
    bytes_per_second: float


class InferenceSession:
    """A loaded model. Many threads may run it at once.

    Without providers it uses a GPU if there is one. With them it uses the first that works, and says why it passed
    over the others: the CPU stands in for a GPU only if it is listed too.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
    ) -> None:
        self._options = _checked(sess_options)
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else _encoded_path(path_or_bytes)
        is_path = source is not path_or_bytes
        use_providers = providers and not self._options.device
        devices = devices_for(providers or (), provider_options) if use_providers else [self._options.device]
        self._engine = _load(source, is_path, self._options, devices)

    def run(self, output_names: Sequence[str] | None, input_feed: Feed, run_options: None = None) -> list[NDArray[Any]]:
        """The named outputs, or all of them for None or []."""
        return self._engine.run(_names(output_names) if output_names else (), _by_name(input_feed))

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(*declared) for declared in self._engine.inputs()]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(*declared) for declared in self._engine.outputs()]

    def get_providers(self) -> list[str]:
        return providers_for(self.info.device)

    def get_session_options(self) -> SessionOptions:
        return self._options

    @property
    def info(self) -> EngineInfo:
        return EngineInfo(*self._engine.info())

    def to_device(self, array: ArrayLike) -> DeviceTensor:
        """A copy in the memory of this session's device, which can stand in any feed."""
        return self._engine.to_device(np.asarray(array))

    def run_on_device(self, output_names: Sequence[str] | None, input_feed: Feed) -> list[DeviceTensor]:
        """Like run(), but leaves the outputs on the device."""
        return self._engine.run_on_device(_names(output_names or ()), _by_name(input_feed))

    def run_into(self, outputs: Mapping[str, NDArray[Any] | DeviceTensor], input_feed: Feed) -> None:
        """Writes the named outputs into buffers of their types and shapes, and returns when they are complete."""
        self._engine.run_into(_by_name(outputs, "outputs"), _by_name(input_feed))

    def profile(self, input_feed: Feed) -> list[Step]:
        """Runs the model, timing each kernel on its own."""
        return [Step(*step) for step in self._engine.profile(_by_name(input_feed))]

    def measure_ceilings(self) -> Ceilings:
        """The best arithmetic rate of the device at this session's precision, and its memory bandwidth."""
        return Ceilings(*self._engine.measure_ceilings())


def dump(path: str | os.PathLike[str], stage: str, sess_options: SessionOptions | None = None) -> str:
    """The model as text after one of stages()."""
    options = _checked(sess_options)
    return _native.dump(_encoded_path(path), stage, options, options.device)


def _load(source: bytes, is_path: bool, options: SessionOptions, devices: list[str]) -> _native.Engine:
    for device in devices[:-1]:
        try:
            return _native.load(source, is_path, options, device)
        except DeviceUnavailable as error:
            notify(f"Trying the next provider, since {device} cannot be used: {error}")
    return _native.load(source, is_path, options, devices[-1])


def _encoded_path(path: str | os.PathLike[str]) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"a model is given as a path or as bytes, not as {type(path).__name__}")
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise InvalidArgument("the model's path holds a null character")
    return encoded


def _checked(options: SessionOptions | None) -> SessionOptions:
    if not isinstance(options, SessionOptions | None):
        raise TypeError(f"sess_options must be a keelrt.SessionOptions, not {options!r}; providers go in providers=")
    return options or SessionOptions()


def _by_name(tensors: Mapping[str, object], argument: str = "input_feed") -> dict[str, object]:
    if type(tensors) is not dict and not isinstance(tensors, Mapping):  # The first test is the quick one.
        raise TypeError(f"{argument} must be a dictionary from names to arrays, not {type(tensors).__name__}")
    return dict(tensors)


def _names(names: Sequence[str]) -> tuple[str, ...]:
    if isinstance(names, str):
        raise TypeError(f"output_names must be a list, such as [{names!r}]")
    return tuple(names)


_ONNX_NAMES = {"float32": "float", "float64": "double", "float4_e2m1fn": "float4e2m1", "float8_e8m0fnu": "float8e8m0"}


def _node_arg(name: str, dtype: str, shape: list[int | str | None]) -> NodeArg:
    onnx_name = _ONNX_NAMES.get(dtype, dtype.replace("_", ""))
    return NodeArg(name, f"tensor({onnx_name})", shape)
