"""From a model, session options and providers to an engine: which device, which precision, and what to fall back on."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from keelrt import _native
from keelrt._arrays import encoded_path
from keelrt._errors import DeviceUnavailable, Unsupported, notify
from keelrt._gpu_options import CUDA, TENSORRT, GpuRequest, attempts_for, encoded_entries, read_gpu_options
from keelrt._native import DeviceTensor
from keelrt._options import BuildOptions, ProviderOptions, SessionOptions
from keelrt._providers import CPU, get_all_providers
from keelrt._values import CPU_ORDINAL, over_array

# Entries whose effect would be missed. Other keys change no result, and ONNX Runtime too passes over unknown ones.
_REFUSED_ENTRIES = {
    ("ep.context_enable", "1"): "it writes engine files instead; see InferenceSession.save()",
    ("session.load_model_format", "ORT"): "it reads ONNX, not the .ort format",
}


class Source(NamedTuple):
    data: bytes  # a path or a model
    is_path: bool
    brings_precision: bool  # the caller gave an engine file
    is_tuned: bool = False  # it was saved from the session that it will load

    @classmethod
    def of(cls, model: str | os.PathLike[str] | bytes) -> Self:
        if isinstance(model, bytes):
            return cls(model, False, _native.is_engine_file(model, False))
        if not isinstance(model, str | os.PathLike):
            raise TypeError(f"a model is given as a path or as bytes, not as {type(model).__name__}")
        path = encoded_path(model)
        return cls(path, True, _native.is_engine_file(path, True))

    def anchored(self) -> Self:
        """The same model, whatever the working folder becomes."""
        if not self.is_path or os.path.isabs(self.data):
            return self
        return self._replace(data=os.path.join(os.getcwdb(), self.data))


class Settings(NamedTuple):
    """What _native reads."""

    device: str
    precision: str
    threads: int
    cpu_isa: str
    gpu_tier: str
    gpu_memory_limit: int
    dims: Sequence[tuple[str, bool, int]]
    initializers: Sequence[tuple[str, DeviceTensor]]
    log_severity: int
    build: BuildOptions | None
    operators: Sequence[object]
    spins: bool = True
    stream: int = 0

    @classmethod
    def of(cls, options: SessionOptions) -> Self:
        for (key, value), reason in _REFUSED_ENTRIES.items():
            if options._config.get(key) == value:
                raise Unsupported(f"KeelRT refuses the configuration entry {key}={value}: {reason}")
        threads = options.intra_op_num_threads
        return cls(
            options.device,
            options.precision,
            max(threads, 0) if isinstance(threads, int | np.integer) else threads,  # _native reports other types
            options.cpu_isa,
            options.gpu_tier,
            options.gpu_memory_limit,
            options._dims,
            [(name, over_array(array)) for name, array in options._initializers.items()],
            options.log_severity_level,
            options.build,
            options._operators,
            spins=_native.allows_spinning(encoded_entries(options._config)),
        )


class Loaded(NamedTuple):
    engine: _native.Engine
    providers: dict[str, dict[str, str]]  # those in effect, with their options


def load(source: Source, options: SessionOptions, providers: Mapping[str, ProviderOptions], default: str) -> Loaded:
    """Uses the first provider that works. `default` is the device if neither options nor providers name one."""
    settings = Settings.of(options)
    gpus = {name: read_gpu_options(name, given) for name, given in providers.items() if name in (CUDA, TENSORRT)}
    known = {name: given for name, given in providers.items() if name in get_all_providers()}
    attempts = attempts_for(known, options._config)
    if options.device or not providers:
        limit = settings.gpu_memory_limit or next((limit for _, limit, _ in attempts if limit), 0)
        engine = _open(source, settings._replace(device=options.device or default, gpu_memory_limit=limit))
        if engine.ordinal == CPU_ORDINAL:
            return Loaded(engine, {CPU: {}})
        in_effect = {"device_id": engine.ordinal, "use_tf32": engine.info()[4] == "tf32"}
        if limit:
            in_effect["gpu_mem_limit"] = limit
        return Loaded(engine, {CUDA: read_gpu_options(CUDA, in_effect).options, CPU: {}})

    reasons = [f"KeelRT has no {name}" for name in providers if name not in known]
    for index, (name, limit, may_fall_back) in enumerate(attempts):
        limited = settings._replace(gpu_memory_limit=settings.gpu_memory_limit or limit)
        try:
            engine = _open(source, _for_provider(limited, source, gpus.get(name)))
        except DeviceUnavailable as error:
            if not may_fall_back:
                raise
            reasons.append(f"cuda:{gpus[name].ordinal} cannot be used: {error.args[0].rstrip('.')}")
            continue
        if reasons:
            notify(f"Using {name}, since {'; and '.join(dict.fromkeys(reasons))}. List it first if that is meant.")
        in_use = [each for each, _, _ in attempts[index:] if each in gpus and gpus[each].ordinal == engine.ordinal]
        return Loaded(engine, {each: gpus[each].options for each in in_use} | {CPU: {}})
    raise AssertionError("the last provider either works or raises")


def save_optimized_model(source: Source, options: SessionOptions) -> None:
    config, path = encoded_entries(options._config), encoded_path(options.optimized_model_filepath)
    _native.save_optimized_model(source.data, source.is_path, Settings.of(options), config, path)


def portable(source: Source, engine: _native.Engine, options: SessionOptions) -> Source:
    """The same model, in need of no file."""
    if not (options._dims or options._initializers):
        return Source(engine.serialize(), False, source.brings_precision, is_tuned=True)
    # An engine with overrides cannot be saved. The options apply them again.
    if not source.is_path:
        return source
    if source.brings_precision:
        with open(source.data, "rb") as file:
            return Source(file.read(), False, True)
    plain = SessionOptions(device="cpu", _operators=options._operators)
    return Source(_open(source, Settings.of(plain)).serialize(), False, False)


def _for_provider(settings: Settings, source: Source, gpu: GpuRequest | None) -> Settings:
    if gpu is None:
        precision = settings.precision or ("" if source.brings_precision else "fp32")
        return settings._replace(device="cpu", precision=precision)
    _native.device_info(gpu.ordinal)  # fails before the model is read, and in words that do not depend on it
    precision = settings.precision or gpu.precision
    if not precision and not source.brings_precision:
        precision = _native.default_precision(gpu.ordinal, settings.gpu_tier.lower())
    build = settings.build or gpu.build
    if gpu.build and gpu.build.timing_cache and not settings.build:
        os.makedirs(os.path.dirname(gpu.build.timing_cache), exist_ok=True)
    device = f"cuda:{gpu.ordinal}"
    return settings._replace(device=device, precision=precision, build=build, stream=gpu.stream)


def _open(source: Source, settings: Settings) -> _native.Engine:
    if source.is_tuned:
        settings = settings._replace(build=None)
    return _native.load(source.data, source.is_path, settings)
