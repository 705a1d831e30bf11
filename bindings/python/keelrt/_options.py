"""The options of a session, of its tuning, and of one run."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from numpy.typing import NDArray

from keelrt import _native
from keelrt._errors import InvalidArgument, Unsupported
from keelrt._operators import Callback, OperatorOutput, Proto, functions_in
from keelrt._values import OrtValue

Shape = Sequence[int]
Profile = Mapping[str, tuple[Shape, Shape, Shape]]  # the min, opt and max shapes of inputs
ProviderOptions = Mapping[str, object]
Provider = str | tuple[str, ProviderOptions]


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    """Makes a session time its kernels while it loads. The fields are those of keelrt/build.h."""

    profiles: Sequence[Profile] = ()
    node_precisions: Mapping[str, str] = field(default_factory=dict)
    level: int | None = None
    workspace_limit: int | None = None
    timing_cache: str | os.PathLike[str] | None = None  # a file
    engine_cache: str | os.PathLike[str] | None = None  # a folder
    on_progress: Callable[[float, str], bool | None] | None = None  # False ends the timing early


@dataclass(slots=True, kw_only=True, eq=False)
class SessionOptions:
    """An empty string or a zero selects the default."""

    intra_op_num_threads: int = 0
    device: str = ""  # "auto", "cpu", "cuda" or "cuda:N"; overrides a session's providers
    precision: str = ""  # "fp32", "tf32", "fp16" or "bf16"; overrides a provider's
    cpu_isa: str = ""  # forces "baseline", "avx2" or "avx512"
    gpu_tier: str = ""  # forces "fma", "mma75", "mma" or "hopper"
    gpu_memory_limit: int = 0  # in bytes; overrides a provider's gpu_mem_limit
    build: BuildOptions | None = None

    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    log_severity_level: int = -1  # above 2, the engine's notices are dropped
    optimized_model_filepath: str = ""  # a session writes its model there, as ONNX

    # These change no result, and KeelRT has no use for them.
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_per_session_threads: bool = True
    use_deterministic_compute: bool = False
    logid: str = ""
    log_verbosity_level: int = 0

    # Replaced rather than changed, so that a session's shallow copy stays as it was.
    _config: Mapping[str, str] = field(default_factory=dict, repr=False)
    _dims: tuple[tuple[str, bool, int], ...] = field(default=(), repr=False)  # a label, whether it denotes, a size
    _initializers: Mapping[str, NDArray[Any]] = field(default_factory=dict, repr=False)
    _providers: tuple[Provider, ...] = field(default=(), repr=False)
    _operators: tuple[object, ...] = field(default=(), repr=False)  # functions, callbacks and libraries

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._config = _with_entry(self._config, key, value)

    def get_session_config_entry(self, key: str, /) -> str:
        return _entry(self._config, key, "SessionOptions")

    def add_free_dimension_override_by_name(self, dim_name: str, dim_value: int, /) -> None:
        self._dims += ((dim_name, False, dim_value.__index__()),)

    def add_free_dimension_override_by_denotation(self, dim_denotation: str, dim_value: int, /) -> None:
        self._dims += ((dim_denotation, True, dim_value.__index__()),)

    def add_initializer(self, name: str, ort_value: OrtValue, /) -> None:
        """Replaces the model's initializer of that name. Each session takes its own copy."""
        self._initializers = {**self._initializers, name: ort_value.numpy()}

    def add_external_initializers(self, names: Sequence[str], ort_values: Sequence[OrtValue], /) -> None:
        if len(names) != len(ort_values):
            raise InvalidArgument(f"there are {len(names)} names and {len(ort_values)} values")
        for name, value in zip(names, ort_values, strict=True):
            self.add_initializer(name, value)

    def add_provider(self, provider_name: str, provider_options: ProviderOptions, /) -> None:
        """For sessions that are given no providers."""
        self._providers += ((provider_name, dict(provider_options)),)

    def has_providers(self) -> bool:
        return bool(self._providers)

    def register_functions(self, source: Proto | bytes | str | os.PathLike[str], /) -> None:
        """Defines operators by an ONNX FunctionProto, or by the functions of a model. They are compiled as any node."""
        self._operators += (functions_in(source),)

    def register_callback(
        self, domain: str, op_type: str, function: Callable[..., object], outputs: Sequence[OperatorOutput] = ()
    ) -> None:
        """Defines an operator as a step on the host, which calls `function(*inputs, **attributes)` on NumPy arrays.

        The function returns the node's output, or a tuple of them.
        """
        self._operators += (Callback(domain, op_type, function, outputs),)

    def register_custom_ops_library(self, library_name: str | os.PathLike[str], /) -> None:
        """Loads a library that was written for ONNX Runtime. Its operators for the CPU become steps on the host."""
        from keelrt._operator_libraries import Library  # ctypes and tempfile are slow to import

        self._operators += (Library(library_name),)


class RunOptions(_native.StopFlag):
    """Setting `terminate`, from any thread, stops the runs that use this object.

    The entry memory.enable_memory_arena_shrinkage frees the working memory after each run. The rest changes nothing.
    """

    __slots__ = ("_config", "log_severity_level", "log_verbosity_level", "logid", "only_execute_path_to_fetches")

    def __init__(self) -> None:
        super().__init__()
        self.logid = ""
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.only_execute_path_to_fetches = False
        self._config: Mapping[str, str] = {}

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._config = _with_entry(self._config, key, value)
        self._shrunk_arenas = self._config.get("memory.enable_memory_arena_shrinkage", "")

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry(self._config, key, "RunOptions")

    def add_active_adapter(self, adapter: object, /) -> NoReturn:
        raise Unsupported("add_active_adapter: KeelRT has no LoRA adapters; feed their weights as inputs")

    def __reduce__(self) -> tuple[Any, ...]:
        names = (*RunOptions.__slots__, "terminate", "_shrunk_arenas")
        return type(self), (), (None, {name: getattr(self, name) for name in names})


def _with_entry(config: Mapping[str, str], key: str, value: str) -> Mapping[str, str]:
    if not (isinstance(key, str) and isinstance(value, str)):
        raise TypeError(f"a configuration entry's key and value are both str, not {key!r} and {value!r}")
    return {**config, key: value}


def _entry(config: Mapping[str, str], key: str, holder: str) -> str:
    if key not in config:
        raise RuntimeError(f"{holder} does not have configuration with key: {key}")
    return config[key]
