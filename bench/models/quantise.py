"""The int8 members of the suite, made by ONNX Runtime's quantiser as its users would make them."""

import logging
import shutil
import tempfile
from pathlib import Path

import numpy as np
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_dynamic, quantize_static

from harness.cases import Array


class Batches(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        random = np.random.default_rng(0)
        self.batches: list[Array] = [
            random.integers(0, 256, (8, 256), np.uint8)
            if name == "tiny"
            else random.standard_normal((1, 3, 224, 224), np.float32)
            for _ in range(4)
        ]

    def get_next(self) -> dict[str, Array] | None:
        return {"input": self.batches.pop(0)} if self.batches else None


def quantise(name: str, source: Path, path: Path) -> None:
    """The transformer is quantised dynamically and the others into QDQ form. The file appears only when it is whole."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        # The quantiser leaves files beside its input.
        copy, partial = Path(shutil.copy(source, folder)), Path(folder) / path.name
        if name == "minilm":
            quantize_dynamic(copy, partial)
        else:
            quantize_static(copy, partial, Batches(name), per_channel=True, activation_type=QuantType.QUInt8)
        partial.replace(path)
