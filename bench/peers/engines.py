"""The engines that load an ONNX file. Each imports its library in its own process, so the others' stay out of it."""

import dataclasses
import importlib
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from harness.cases import Array, Case, Settings
from harness.timing import Timed, wait_until_idle

NVIDIA_LIBRARY = re.compile(r"lib(cu(?!rl|ps|rses)|nv|nccl|npp)")
DRIVER_LIBRARY = re.compile(r"lib(cuda|cudadebugger|nvcuvid|nvoptix)\.so|libnvidia-")
T = TypeVar("T")


def peak_mib() -> float | None:
    """Unlike ru_maxrss, VmHWM starts afresh in a new process."""
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(peak[1]) / 1024 if peak else None


class OnnxEngine(Timed):
    """`run` returns the model's outputs."""

    run: Callable[[], Any]
    version: str
    load_ms: float

    def load(self, make: Callable[[], T]) -> T:
        start = time.perf_counter()
        made = make()
        self.load_ms = (time.perf_counter() - start) * 1e3
        return made

    def output(self) -> Array:
        output = np.array(self.run()[0])
        wait_until_idle()
        return output

    def facts(self) -> dict[str, Any]:
        return {"version": self.version, "load_ms": self.load_ms, "peak_mib": peak_mib()}


class InTurn(OnnxEngine):
    """Either library of ONNX Runtime's interface, on the inputs that models.cliffs wrote beside the model."""

    def __init__(self, name: str, path: Path, threads: int) -> None:
        library = importlib.import_module(name)
        options = library.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        feeds: dict[str, dict[str, Array]] = {}
        for key, array in np.load(path.with_suffix(".npz")).items():
            run, _, input_name = key.partition("/")
            feeds.setdefault(run, {})[input_name] = array
        self.mib_before = peak_mib()
        session = self.load(lambda: library.InferenceSession(path, options, providers=["CPUExecutionProvider"]))
        start = time.perf_counter()
        for feed in feeds.values():
            session.run(None, feed)
        self.first_ms = (time.perf_counter() - start) * 1e3 / len(feeds)
        self.run = lambda: session.run(None, feed)

    def figures(self) -> dict[str, float]:
        repeat_ms, peak, before = min(self._times_ms(0.3, 2)), peak_mib(), self.mib_before
        if peak is None or before is None:
            raise RuntimeError("this system does not report a process's peak memory")
        peak_mb = (peak - before) * 2**20 / 1e6
        return {"load_ms": self.load_ms, "first_ms": self.first_ms, "repeat_ms": repeat_ms, "peak_mb": peak_mb}


class OnnxRuntime(OnnxEngine):
    def __init__(self, case: Case, settings: Settings) -> None:
        import onnxruntime

        options, feed = onnxruntime.SessionOptions(), case.feed()
        options.intra_op_num_threads = settings.threads
        options.log_severity_level = 3
        path, providers = settings.path(case), ["CPUExecutionProvider"]
        session = self.load(lambda: onnxruntime.InferenceSession(path, options, providers=providers))
        self.version = onnxruntime.__version__
        self.run = lambda: session.run(None, feed)


class CudaProvider(OnnxEngine):
    """ONNX Runtime at its best on a GPU: a file of the timed precision, channels-last, and tensors on the device."""

    def __init__(self, case: Case, settings: Settings, path: Path) -> None:
        import onnxruntime

        onnxruntime.preload_dlls()
        options, ordinal = onnxruntime.SessionOptions(), int(settings.device.partition(":")[2] or 0)
        options.log_severity_level = 3
        chosen = {"device_id": ordinal, "prefer_nhwc": 1, "use_tf32": int(settings.precision == "tf32")}

        def session_with(graph: int) -> Any:
            provider = "CUDAExecutionProvider", chosen | {"enable_cuda_graph": graph}
            return self.load(
                lambda: onnxruntime.InferenceSession(path, options, providers=[provider], enable_fallback=False)
            )

        try:
            session, self.has_graph = session_with(1), True
        except Exception:  # It refuses a graph if some node runs on the host, and its exceptions have no base.
            session, self.has_graph = session_with(0), False
        if session.get_providers()[0] != "CUDAExecutionProvider":
            raise RuntimeError("this ONNX Runtime has no CUDA provider; install onnxruntime-gpu")
        self.version, self.binding = onnxruntime.__version__, session.io_binding()
        feed = case.feed_in(settings.precision)
        self.feed = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x, "cuda", ordinal) for name, x in feed.items()}
        for declared in session.get_inputs():
            self.binding.bind_ortvalue_input(declared.name, self.feed[declared.name])
        self.binding.bind_output("output", "cuda", ordinal)
        self.run = lambda: session.run_with_iobinding(self.binding)
        for _ in range(4):  # The first runs choose cuDNN's kernels and capture the graph.
            self.run()

    def output(self) -> Array:
        return np.array(self.binding.copy_outputs_to_cpu()[0], np.float32)

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"cuda_graph": self.has_graph}


class OpenVino(OnnxEngine):
    def __init__(self, case: Case, settings: Settings) -> None:
        import openvino

        core, feed = openvino.Core(), case.feed()

        def compiled() -> Any:
            model = core.read_model(settings.path(case))
            model.reshape({name: list(array.shape) for name, array in feed.items()})
            # Left to itself, it computes in bf16 where the processor can.
            config = {"INFERENCE_NUM_THREADS": settings.threads, "INFERENCE_PRECISION_HINT": "f32"}
            return core.compile_model(model, "CPU", config).create_infer_request()

        request = self.load(compiled)
        self.version = openvino.__version__
        self.run = lambda: request.infer(feed)


class Keelrt(OnnxEngine):
    """Arrays in and out, as its peers on the CPU."""

    def __init__(self, case: Case, settings: Settings) -> None:
        import keelrt

        options = keelrt.SessionOptions(
            intra_op_num_threads=settings.threads, device=settings.device, precision=settings.precision
        )
        self.feed: dict[str, Any] = case.feed()
        self.session = session = self.load(lambda: keelrt.InferenceSession(settings.path(case), options))
        self.version = keelrt.__version__
        self.run = lambda: session.run(None, self.feed)

    def facts(self) -> dict[str, Any]:
        return super().facts() | dataclasses.asdict(self.session.info)

    def profile(self) -> list[dict[str, Any]]:
        return [dataclasses.asdict(step) for step in self.session.profile(self.feed)]

    def ceilings(self) -> dict[str, float]:
        return dataclasses.asdict(self.session.measure_ceilings())


class ResidentKeelrt(Keelrt):
    """Inputs and outputs stay on the device, as its peer's on the GPU."""

    def __init__(self, case: Case, settings: Settings) -> None:
        super().__init__(case, settings)
        session = self.session
        self.first = session.run(None, self.feed)[0]
        self.feed = feed = {name: session.to_device(array) for name, array in self.feed.items()}
        self.buffers = buffers = {"output": session.to_device(np.full_like(self.first, np.nan))}
        self.run = lambda: session.run_into(buffers, feed)
        for _ in range(4):  # A shape that repeats is recorded and replayed, which has to be right too.
            self.run()

    def outputs(self) -> list[Array]:
        """Of the first run, which came from and went to the host, and of the latest."""
        return [self.first, self.buffers["output"].numpy()]

    def nvidia_libraries(self) -> dict[str, list[str]]:
        names = {line.rsplit("/", 1)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
        found = sorted(name for name in names if NVIDIA_LIBRARY.match(name))
        driver = [name for name in found if DRIVER_LIBRARY.match(name)]
        return {"driver": driver, "other": [name for name in found if name not in driver]}
