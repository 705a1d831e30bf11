"""What is measured: the cases, their inputs, and the settings of one comparison."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

MODELS = ("resnet50", "mobilenetv2", "vit_b16", "bert_base", "minilm", "seg1024", "stylegan2", "tiny")
INT8_MODELS = ("resnet50_int8", "minilm_int8", "tiny_int8")
STYLEGAN_BATCH = 6  # its group count is its batch size, so the export fixes it
SEQUENCE = 128


@dataclass(frozen=True)
class Case:
    model: str
    batch: int

    def __str__(self) -> str:
        return f"{self.model}:{self.batch}"

    @property
    def unquantised(self) -> "Case":
        """Itself, unless it is one of the suite's int8 models."""
        return Case(self.model.removesuffix("_int8"), self.batch) if self.model in INT8_MODELS else self

    @property
    def in_mean(self) -> bool:
        """The tiny model measures the cost of a call, which would swamp a mean of speeds."""
        return self.unquantised.model != "tiny"

    def feed(self) -> dict[str, Array]:
        """The same inputs in every process."""
        random, n = np.random.default_rng(0), self.batch
        match self.unquantised.model:
            case "bert_base" | "minilm":
                return {"input": random.integers(0, 30000, (n, SEQUENCE)), "mask": np.ones((n, SEQUENCE), np.int64)}
            case "tiny":
                return {"input": random.integers(0, 256, (n, 256), np.uint8)}
            case "stylegan2":
                return {"input": random.standard_normal((n, 512), np.float32)}
        side = 1024 if self.model == "seg1024" else 224
        return {"input": random.standard_normal((n, 3, side, side), np.float32)}


@dataclass(frozen=True)
class FileCase(Case):
    """Any model, with its inputs by name in an .npz file."""

    file: Path
    inputs: Path

    def __str__(self) -> str:
        return self.model

    def feed(self) -> dict[str, Array]:
        return dict(np.load(self.inputs))


def _file_case(text: str) -> FileCase:
    file, _, inputs = text.rpartition("=")
    for path in (file, inputs):
        if not Path(path).is_file():
            raise ValueError(f"{text}: there is no file {path}")
    return FileCase(Path(inputs).stem, 1, Path(file), Path(inputs))


def _cases(**batches: tuple[int, ...]) -> list[Case]:
    return [Case(model, batch) for model in MODELS for batch in batches.get(model, (1,))]


CPU_CASES = _cases(minilm=(1, 32), stylegan2=(STYLEGAN_BATCH,)) + [Case(model, 1) for model in INT8_MODELS]
GPU_CASES = _cases(**dict.fromkeys(MODELS[:5], (1, 32)), seg1024=(1, 4), stylegan2=(STYLEGAN_BATCH,))


def select(defaults: list[Case], wanted: list[str]) -> list[Case]:
    """MODEL stands for its default cases; MODEL:BATCH is any batch size; FILE=INPUTS is a FileCase."""
    chosen: list[Case] = []
    for text in wanted:
        if "=" in text:
            chosen.append(_file_case(text))
            continue
        model, colon, batch = text.lower().partition(":")
        if model not in MODELS + INT8_MODELS:
            raise ValueError(f"{text}: the models are {', '.join(MODELS + INT8_MODELS)}")
        if colon and not (batch.isdecimal() and int(batch) > 0):
            raise ValueError(f"{text}: the batch size must be a positive number")
        listed = [case for case in defaults if case.model == model] or [Case(model, 1)]
        chosen += [Case(model, int(batch))] if colon else listed
    return list(dict.fromkeys(chosen)) or defaults


@dataclass(frozen=True)
class Settings:
    device: str
    precision: str  # the one that is timed
    also_checked: tuple[str, ...]
    threads: int
    compile_peer: bool
    rounds: int
    seconds: float  # of each engine's turn in a round
    timeout: float
    models: Path

    def path(self, case: Case) -> Path:
        return case.file if isinstance(case, FileCase) else self.models / f"{case.model}.onnx"
