"""The peer on the GPU: PyTorch with cuDNN and cuBLAS, channels-last, under a CUDA graph.

cuDNN's choice of kernel is kept by each thread for each shape and type, however it was first made. So whatever runs
while other processes use the GPU runs on a spare thread, and the main thread chooses in capture(), which must have the
GPU to itself.
"""

import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from harness.cases import Array, Case, Settings, WideCase
from harness.forms import TimedForms
from models import outside, suite, wide

DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class TorchPeer(TimedForms):
    """It holds any number of forms of one model, by label. `run` is that of the one captured last."""

    def __init__(self, case: Case, settings: Settings) -> None:
        super().__init__()
        torch.set_grad_enabled(False)
        self.case, self.device = case, int(settings.device.partition(":")[2] or 0)
        torch.cuda.set_device(self.device)
        if isinstance(case, outside.OutsideCase):
            self.model = outside.build(case)
            if not settings.path(case).exists():
                outside.export(case, self.model, settings.path(case))
        elif isinstance(case, WideCase):
            self.model = wide.build(case)
        else:
            self.model = suite.build(case.model)
        self.model.cuda()
        self.forms: dict[str, tuple[str, Callable[[], Any]]] = {}

    def first_sample(self) -> Array:
        """In fp32, to show that the weights are those of the exported file."""
        self._allow_tf32(False)
        torch.backends.cudnn.enabled = False
        output = self.model(*(torch.from_numpy(array[:1]).cuda() for array in self.case.feed().values()))
        torch.backends.cudnn.enabled = True
        return _to_array(output)

    def export(self, precision: str, path: Path) -> None:
        """At the case's shapes, with inputs and weights of that precision."""
        model = copy.deepcopy(self.model).to(DTYPES[precision])
        suite.write_onnx(model, self.case.feed_in(precision), path, axes=None)

    def prepare(self, label: str, precision: str, compiled: bool = False) -> Array:
        """Runs a form once, which loads its kernels or compiles it, and returns its output."""
        self._allow_tf32(precision == "tf32")
        torch.backends.cudnn.benchmark = False
        model = copy.deepcopy(self.model).to(DTYPES[precision])
        inputs = [torch.from_numpy(array).cuda() for array in self.case.feed().values()]
        inputs = [each.to(DTYPES[precision]) if each.is_floating_point() else each for each in inputs]
        if inputs[0].dim() == 4:
            model = model.to(memory_format=torch.channels_last)
            inputs[0] = inputs[0].contiguous(memory_format=torch.channels_last)
        if compiled:
            model = torch.compile(model, dynamic=False)

        def first_run() -> Array:
            torch.cuda.set_device(self.device)
            if compiled:
                from torch._inductor import config

                config.freezing = True
                config.compile_threads = 1  # The cases compile side by side, and already fill the cores.
            with torch.no_grad():
                return _to_array(model(*inputs))

        with ThreadPoolExecutor(1) as spare:
            output = spare.submit(first_run).result()
        torch.cuda.empty_cache()
        self.forms[label] = (precision, lambda: model(*inputs))
        return output

    def capture(self, label: str) -> Array:
        """Returns the output of the graph."""
        precision, forward = self.forms[label]
        self._allow_tf32(precision == "tf32")
        torch.backends.cudnn.benchmark = True
        for _ in range(3):
            forward()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = forward()
        stream = torch.cuda.current_stream()

        def run() -> None:
            graph.replay()
            stream.synchronize()

        self.run = self.runs[label] = run
        run()
        return _to_array(result)

    def facts(self) -> dict[str, Any]:
        return {"version": str(torch.__version__), "cudnn": torch.backends.cudnn.version()}

    @staticmethod
    def _allow_tf32(allowed: bool) -> None:
        torch.backends.cuda.matmul.allow_tf32 = allowed
        torch.backends.cudnn.allow_tf32 = allowed


def _to_array(tensor: torch.Tensor) -> Array:
    array: Array = tensor.float().contiguous().cpu().numpy()
    return array
