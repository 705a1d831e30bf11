"""The peer on the GPU: PyTorch with cuDNN and cuBLAS, channels-last, under a CUDA graph.

cuDNN's choice of kernel is kept for each shape and type, however it was first made. So the case's own shape and type
are first run in tune(), which must have the GPU to itself.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch

import suite
from cases import Array, Case, Settings
from timing import Timed

DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class TorchPeer(Timed):
    def __init__(self, case: Case, settings: Settings) -> None:
        torch.set_grad_enabled(False)
        torch.cuda.set_device(int(settings.device.partition(":")[2] or 0))
        self.case, self.precision = case, settings.precision
        self.model = suite.build(case.model).cuda()
        # Another batch size, to load the libraries and their kernels while the other processes do the same.
        self._eager(Case(case.model, 3 if case.batch == 2 else 2), self.precision)()
        torch.cuda.synchronize()

    def first_sample(self) -> Array:
        """In fp32, to show that the weights are those of the exported file."""
        self._allow_tf32(False)
        torch.backends.cudnn.enabled = False
        output = self.model(*(torch.from_numpy(array[:1]).cuda() for array in self.case.feed().values()))
        torch.backends.cudnn.enabled = True
        return _to_array(output)

    def output_at(self, precision: str) -> Array:
        """For a precision other than the timed one."""
        return _to_array(self._eager(self.case, precision)())

    def tune(self) -> None:
        torch.backends.cudnn.benchmark = True
        self.forward = self._eager(self.case, self.precision)
        self.forward()
        torch.cuda.synchronize()

    def compile(self) -> None:
        from torch._inductor import config

        config.freezing = True
        self.forward = self._eager(self.case, self.precision, lambda model: torch.compile(model, dynamic=False))
        self.forward()
        torch.cuda.synchronize()

    def capture(self) -> None:
        for _ in range(3):
            self.forward()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.result = self.forward()
        stream = torch.cuda.current_stream()

        def run() -> None:
            graph.replay()
            stream.synchronize()

        self.run = run

    def output(self) -> Array:
        self.run()
        return _to_array(self.result)

    def facts(self) -> dict[str, Any]:
        return {"version": str(torch.__version__), "cudnn": torch.backends.cudnn.version()}

    def _eager(self, case: Case, precision: str, wrap: Callable[[Any], Any] = lambda model: model) -> Callable[[], Any]:
        self._allow_tf32(precision == "tf32")
        model = copy.deepcopy(self.model).to(DTYPES[precision])
        inputs = [torch.from_numpy(array).cuda() for array in case.feed().values()]
        inputs = [each.to(DTYPES[precision]) if each.is_floating_point() else each for each in inputs]
        if inputs[0].dim() == 4:
            model = model.to(memory_format=torch.channels_last)
            inputs[0] = inputs[0].contiguous(memory_format=torch.channels_last)
        model = wrap(model)
        return lambda: model(*inputs)

    @staticmethod
    def _allow_tf32(allowed: bool) -> None:
        torch.backends.cuda.matmul.allow_tf32 = allowed
        torch.backends.cudnn.allow_tf32 = allowed


def _to_array(tensor: torch.Tensor) -> Array:
    array: Array = tensor.float().contiguous().cpu().numpy()
    return array
