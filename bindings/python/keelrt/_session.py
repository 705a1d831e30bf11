"""InferenceSession."""

import copy
import dataclasses
import operator
import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from keelrt import _arrays, _dtypes, _loading, _native, _process, _queue
from keelrt._binding import IOBinding, result_value
from keelrt._errors import InvalidArgument, Unsupported
from keelrt._loading import Settings, Source
from keelrt._native import DeviceTensor
from keelrt._options import Provider, ProviderOptions, RunOptions, SessionOptions
from keelrt._profiling import Trace, TracedEngine
from keelrt._providers import paired
from keelrt._records import (
    Batching,
    BuildInfo,
    Ceilings,
    EngineInfo,
    ModelMetadata,
    NodeArg,
    OutputCheck,
    Step,
    Verification,
    step_of,
)
from keelrt._values import OrtValue, over_array

Feed = Mapping[str, Any]  # arrays, lists, numbers, OrtValues, DeviceTensors, or tensors that have DLPack
T = TypeVar("T")


class _Overridable(Generic[T]):
    """Reads another attribute. Unlike a property, it lets a subclass assign its own value to the name."""

    def __init__(self, source: str) -> None:
        self._source = source

    def __get__(self, instance: object, owner: type | None = None) -> T:
        return cast(T, self if instance is None else getattr(instance, self._source))


class InferenceSession:
    """A loaded model. Many threads may run it at once.

    Without providers it uses a GPU if there is one. With them it uses the first that works, and says why it passed
    over the others: the CPU stands in for a GPU only if it is listed too.
    """

    info = _Overridable[EngineInfo]("_engine_info")
    build_info = _Overridable[BuildInfo]("_engine_build_info")

    _default_device = "auto"
    _engine: _native.Engine
    _runner: _native.Engine | TracedEngine

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
        **kwargs: object,
    ) -> None:
        """Like ONNX Runtime, it passes over further keyword arguments."""
        options = self._sess_options = copy.copy(_checked(sess_options))
        source = Source.of(path_or_bytes)
        # Packages read these two.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._trace = Trace(options.profile_file_prefix) if options.enable_profiling else None
        self._profiling_start_time_ns = self._trace.start_ns if self._trace else 0
        self._load(source, paired(providers or options._providers, provider_options if providers else None))
        if options.optimized_model_filepath:
            _loading.save_optimized_model(source, options)
        if self._trace:
            self._write_trace_at_end = weakref.finalize(self, self._trace.write_at_end)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feed, run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them for None or []."""
        try:
            return self._runner.run(output_names, input_feed, run_options)
        except InvalidArgument:
            if output_names is None or len(distinct := list(dict.fromkeys(output_names))) == len(output_names):
                raise
        outputs = dict(zip(distinct, self._runner.run(distinct, input_feed, run_options), strict=True))
        return [outputs[name] for name in output_names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        callback: Callable[[list[Any], T, str], object],
        user_data: T,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. Another thread calls back with the outputs, `user_data`, and an error's message or ""."""
        names = _arrays.as_names(output_names or ())
        feed = {name: _ordered(value) for name, value in _arrays.by_name(input_feed, "input_feed").items()}

        def work() -> None:
            try:
                outputs, message = InferenceSession.run(self, names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error)
            try:
                callback(outputs, user_data, message)
            except Exception:
                import traceback  # It is slow to import.

                traceback.print_exc()

        _process.background().submit(work)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """The outputs are on the host."""
        types = self._output_types
        names = _arrays.as_names(output_names or list(types))
        values = self._run_allocating(names, input_dict_ort_values, run_options, on_device=False)
        return [result_value(value, types[name]) for name, value in zip(names, values, strict=True)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id, vendor_id)

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """KeelRT's own CUDA graphs follow a binding's changes and pin nothing, so there is none to release."""

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Returns when the outputs are complete."""
        iobinding._run(self._runner, run_options)

    def get_inputs(self) -> list[NodeArg]:
        return _copies(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _copies(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default. The first run that feeds a particular set of them compiles again."""
        return _node_args(self._engine.overridable_initializers())

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._engine.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return copy.deepcopy(self._provider_options)

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: Sequence[ProviderOptions] | None = None
    ) -> None:
        """Loads the model again. If that fails, the session stays as it was."""
        self._load(self._source, paired(providers or (), provider_options))

    def disable_fallback(self) -> None:
        """A session never changes its device by itself, so this and enable_fallback() do nothing."""

    def enable_fallback(self) -> None:
        pass

    def end_profiling(self) -> str:
        """Writes the trace and gives its file's name, or "" if none is being taken."""
        if self._trace is None:
            return ""
        path = self._trace.write()
        self._write_trace_at_end.detach()
        self._trace, self._runner = None, self._engine
        return path

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def to_device(self, array: ArrayLike) -> DeviceTensor:
        """A copy in the memory of this session's device, which can stand in any feed."""
        tensor = _arrays.as_input("array", array, None)
        return (over_array(tensor) if isinstance(tensor, np.ndarray) else tensor)._copy_to(self._engine.ordinal)

    def run_on_device(
        self, output_names: Sequence[str] | None, input_feed: Feed, run_options: RunOptions | None = None
    ) -> list[DeviceTensor]:
        """Like run(), but leaves the outputs on the device."""
        names = _arrays.as_names(output_names or [each.name for each in self._outputs])
        return self._run_allocating(names, input_feed, run_options, on_device=True)

    def run_into(self, outputs: Mapping[str, Any], input_feed: Feed, run_options: RunOptions | None = None) -> None:
        """Writes the named outputs into buffers of their types and shapes, and returns when they are complete."""
        buffers = _arrays.by_name(outputs, "outputs")
        self._runner.run_bound(buffers, input_feed, run_options)

    def enqueue(self, outputs: Mapping[str, Any], input_feed: Feed, stream: _queue.Stream) -> None:
        """Like run_into(), but queues the run on a CUDA stream, as a kernel is, and does not wait for it.

        The run follows only that stream's work. Keep the tensors alive until it has finished.
        """
        self._engine.enqueue(
            _queue.tensors(outputs, "outputs"), _queue.tensors(input_feed, "input_feed"), _queue.handle(stream)
        )

    def wait(self, stream: _queue.Stream) -> None:
        """Waits for the stream. Raises if a run that was queued on it, or a captured run, met a bad index."""
        self._engine.wait(_queue.handle(stream))

    def release_captures(self) -> None:
        """Gives back the working memory of the runs in CUDA graphs. Those graphs must not be replayed again."""
        self._engine.release_captures()

    def profile(self, input_feed: Feed) -> list[Step]:
        """Runs the model, timing each kernel on its own."""
        return [step_of(step) for step in self._engine.profile(input_feed)]

    def verify(self, input_feed: Feed, tolerance: float = 0) -> Verification:
        """Compares each kernel and each output with the reference evaluator. A tolerance of 0 is the precision's."""
        verdict, summary, nodes, kernel, count, outputs = self._engine.verify(input_feed, tolerance)
        checks = [OutputCheck(*output) for output in outputs]
        return Verification(("agrees", "departs", "overflows")[verdict], summary, nodes, kernel, count, checks)

    def release_memory(self) -> None:
        """Gives back the working memory that no run is using."""
        self._engine.release_memory()

    def batching(
        self, shapes: Mapping[str, Sequence[int]] | None = None, output_names: Sequence[str] | None = None
    ) -> Batching:
        """Whether rows of these shapes, or of the declared ones, may share a run. -1 is any ordinary size."""
        sizes = tuple((name, [operator.index(size) for size in shape]) for name, shape in (shapes or {}).items())
        return Batching(*self._engine.batching(sizes, tuple(output_names or ())))

    def measure_ceilings(self) -> Ceilings:
        """The best arithmetic rate of the device at this session's precision, and its memory bandwidth."""
        return Ceilings(*self._engine.measure_ceilings())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an engine file, which loads wherever a model does."""
        self._engine.save(path)

    def __getstate__(self) -> dict[str, Any]:
        """Holds the model with its external data and tuning, so that no file is needed to load it again."""
        if any(options.get("has_user_compute_stream") == "1" for options in self._provider_options.values()):
            raise Unsupported("a session with a user_compute_stream cannot be pickled: the stream is this process's")
        local = ("_engine", "_runner", "_write_trace_at_end")
        return {name: value for name, value in vars(self).items() if name not in local} | {
            "_source": _loading.portable(self._source, self._engine, self._sess_options),
            "_sess_options": dataclasses.replace(self._sess_options, build=None),
            "_model_bytes": None,
            "_trace": None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._load(self._source, self._requested_providers)

    def _load(self, source: Source, providers: Mapping[str, ProviderOptions]) -> None:
        start = time.perf_counter()
        loaded = _loading.load(source, self._sess_options, providers, self._default_device)
        self._source: Source = source.anchored()
        self._requested_providers: Mapping[str, ProviderOptions] = providers
        self._providers, self._provider_options = list(loaded.providers), loaded.providers
        self._engine = engine = loaded.engine
        self._runner = engine
        self._inputs, self._outputs = _node_args(engine.inputs()), _node_args(engine.outputs())
        self._input_names = frozenset(each.name for each in self._inputs + self.get_overridable_initializers())
        self._output_types = {each.name: each.type for each in self._outputs}
        self._engine_info = EngineInfo(*engine.info())
        self._engine_build_info = BuildInfo(*engine.build_info())
        if self._trace:
            self._trace.events.add_session_event("session_initialization", self._trace.since(start))
            self._runner = TracedEngine(engine, self._trace, self._providers[0])
        _process.register(self)

    def _run_allocating(
        self, names: Sequence[str], feed: Feed, run_options: RunOptions | None, on_device: bool
    ) -> list[Any]:
        targets = dict.fromkeys(names, on_device)
        values = dict(zip(targets, self._runner.run_bound(targets, feed, run_options), strict=True))
        return [values[name] for name in names]

    def _after_fork(self) -> None:
        """An engine that another thread was using may be locked for ever, so its next use loads another."""
        if isinstance(self._engine, _native.Engine) and self._engine.calls > 0:
            self._engine = self._runner = cast(_native.Engine, _Reloading(self))


class _Reloading:
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def __getattr__(self, name: str) -> object:
        session = self._session
        session._load(session._source, session._requested_providers)
        return getattr(session._engine, name)


def dump(path: str | os.PathLike[str], stage: str, sess_options: SessionOptions | None = None) -> str:
    """The model as text after one of stages()."""
    return _native.dump(_arrays.encoded_path(path), stage, Settings.of(_checked(sess_options)))


def _checked(options: SessionOptions | None) -> SessionOptions:
    if not isinstance(options, SessionOptions | None):
        raise TypeError(f"sess_options must be a keelrt.SessionOptions, not {options!r}; providers go in providers=")
    return options or SessionOptions()


def _node_args(declarations: list[tuple[str, int | str, list[int | str | None]]]) -> list[NodeArg]:
    return [
        NodeArg(name, kind if isinstance(kind, str) else _dtypes.tensor_text(kind), shape)
        for name, kind, shape in declarations
    ]


def _copies(arguments: list[NodeArg]) -> list[NodeArg]:
    return [NodeArg(each.name, each.type, copy.copy(each.shape)) for each in arguments]


def _ordered(value: object) -> object:
    """A library's current stream belongs to the calling thread, so a tensor is taken from it here."""
    if _arrays.is_foreign(value):
        return _arrays.dense_tensor(value)
    if isinstance(tensor := _arrays.unwrapped(value), DeviceTensor):
        tensor._await_sharers()
    return value
