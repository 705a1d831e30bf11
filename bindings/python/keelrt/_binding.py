"""IOBinding: inputs and outputs that stay bound from run to run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from keelrt import _dtypes, _native
from keelrt._errors import InvalidArgument, InvalidBinding
from keelrt._native import DeviceTensor
from keelrt._options import RunOptions
from keelrt._values import CPU_ORDINAL, OrtValue, ordinal_of, over_array

if TYPE_CHECKING:
    from keelrt._session import InferenceSession


class IOBinding:
    """One thread at a time uses a binding. Memory that is bound by its address must outlive the runs."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._input_names, self._output_types = session._input_names, session._output_types
        self._inputs: dict[str, object] = {}
        self._uploads: dict[str, DeviceTensor] = {}
        self._upload_sources: dict[str, DeviceTensor] = {}
        self._host_buffers: dict[str, int] = {}  # the addresses of the outputs that are bound to host memory
        # A buffer, or else whether the engine allocates on its device rather than on the host.
        self._targets: dict[str, object] = {}
        self._results: dict[str, object] = {}
        # Either keeps the last run's outputs from serving as the next one's buffers.
        self._has_new_shapes = False
        self._values_decide_shapes = False

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        is_numeric = isinstance(arr_on_cpu, np.ndarray) and arr_on_cpu.dtype.kind not in "OSTU"
        self._bind_input(name, over_array(arr_on_cpu) if is_numeric else arr_on_cpu)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        ordinal = ordinal_of(device_type, device_id)
        self._bind_input(name, _native.at_address(ordinal, _dtypes.number_of(element_type), shape, buffer_ptr))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_input(name, ortvalue._value)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without a pointer the engine allocates, and writes the same memory again while the shape stays the same."""
        ordinal = ordinal_of(device_type, device_id)
        if ordinal not in (CPU_ORDINAL, self._session._engine.ordinal):
            raise InvalidBinding(f'"{name}" is bound to cuda:{ordinal}, but the session is on {self._device()}')
        if buffer_ptr is None:
            self._bind_output(name, ordinal != CPU_ORDINAL)
        elif element_type is None or shape is None:
            raise InvalidBinding(f'the output "{name}" is given buffer_ptr, so it needs element_type and shape too')
        else:
            self._bind_output(name, _native.at_address(ordinal, _dtypes.number_of(element_type), shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue._tensor)

    def get_outputs(self) -> list[OrtValue]:
        """In the order of binding. One that the engine allocates has no value before the first run."""
        return [
            result_value(
                self._results.get(name, None if isinstance(target, bool) else target), self._output_types[name]
            )
            for name, target in self._targets.items()
        ]

    def copy_outputs_to_cpu(self) -> list[Any]:
        if missing := [name for name in self._targets if name not in self._results]:
            raise InvalidBinding(f'the output "{missing[0]}" has no value before run_with_iobinding()')
        values = (self._results[name] for name in self._targets)
        return [value.numpy() if isinstance(value, DeviceTensor) else value for value in values]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()
        self._upload_sources.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._host_buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Waits for the work on every stream of the session's GPU, which may be writing the inputs."""
        if (ordinal := self._session._engine.ordinal) != CPU_ORDINAL:
            _native.wait(ordinal)

    def synchronize_outputs(self) -> None:
        """Outputs are complete when a run returns, so there is nothing to wait for."""

    def _device(self) -> str:
        return self._session._engine.info()[0]

    def _bind_input(self, name: str, value: object) -> None:
        if name not in self._input_names:
            raise InvalidBinding(f'the model has no input named "{name}"; it has {sorted(self._input_names)}')
        ordinal = self._session._engine.ordinal
        self._upload_sources.pop(name, None)
        if isinstance(value, DeviceTensor) and value._ordinal == CPU_ORDINAL != ordinal:
            self._upload_sources[name] = value
            value = self._uploaded(name, value, ordinal)
        if not self._has_new_shapes and _shape_of(value) != _shape_of(self._inputs.get(name)):
            self._has_new_shapes = True
        self._inputs[name] = value

    def _uploaded(self, name: str, tensor: DeviceTensor, ordinal: int) -> DeviceTensor:
        """Once, as in ONNX Runtime, rather than in each run; and to the same address, which a CUDA graph knows."""
        last = self._uploads.get(name)
        if last and (last.shape, last._element_type, last._ordinal) == (tensor.shape, tensor._element_type, ordinal):
            last._copy_from(tensor)
        else:
            self._uploads[name] = tensor._copy_to(ordinal)
        return self._uploads[name]

    def _bind_output(self, name: str, target: object) -> None:
        if name not in self._output_types:
            raise InvalidBinding(f'the model has no output named "{name}"; it has {list(self._output_types)}')
        self._targets[name] = target
        self._results.pop(name, None)
        self._host_buffers.pop(name, None)
        if isinstance(target, DeviceTensor) and target._ordinal == CPU_ORDINAL:
            self._host_buffers[name] = target.data_ptr()

    def _run(self, engine: "_native.Engine | Any", run_options: RunOptions | None) -> None:
        if not self._targets:
            raise InvalidBinding("no output is bound")
        if self._upload_sources and self._host_buffers:
            self._feed_state_from_host()
        kept = {name: value for name, value in self._results.items() if isinstance(value, DeviceTensor)}
        try:
            values = self._run_reusing(engine, kept, run_options)
        except InvalidArgument as error:
            raise InvalidBinding(*error.args) from None
        self._results, self._has_new_shapes = dict(zip(self._targets, values, strict=True)), False

    def _feed_state_from_host(self) -> None:
        """A run updates such an input, so the copy that was made when it was bound would be stale."""
        written = set(self._host_buffers.values())
        self._inputs |= {name: each for name, each in self._upload_sources.items() if each.data_ptr() in written}

    def _run_reusing(self, engine: Any, kept: dict[str, DeviceTensor], run_options: RunOptions | None) -> list[object]:
        if (
            kept
            and not (self._has_new_shapes or self._values_decide_shapes)
            and ((targets := self._targets | kept) != self._targets)
        ):
            try:
                return list(engine.run_bound(targets, self._inputs, run_options))
            except InvalidArgument:
                self._values_decide_shapes = True  # any other fault comes again below
        return list(engine.run_bound(self._targets, self._inputs, run_options))


def result_value(value: object, declared_type: str) -> OrtValue:
    return OrtValue(value, "" if value is None or isinstance(value, DeviceTensor) else declared_type)


def _shape_of(value: object) -> object:
    return getattr(value, "shape", None)
