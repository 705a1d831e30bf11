"""What is measured: the cases, their inputs, and the settings of one comparison."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

MODELS = ("resnet50", "mobilenetv2", "vit_b16", "bert_base", "minilm", "seg1024", "stylegan2", "tiny")
STYLEGAN_BATCH = 6  # its group count is its batch size, so the export fixes it
SEQUENCE = 128


@dataclass(frozen=True)
class Case:
    model: str
    batch: int

    def __str__(self) -> str:
        return f"{self.model}:{self.batch}"

    @property
    def in_mean(self) -> bool:
        """The tiny model measures the cost of a call, which would swamp a mean of speeds."""
        return self.model != "tiny"

    def feed(self) -> dict[str, Array]:
        """The same inputs in every process."""
        random, n = np.random.default_rng(0), self.batch
        match self.model:
            case "bert_base" | "minilm":
                return {"input": random.integers(0, 30000, (n, SEQUENCE)), "mask": np.ones((n, SEQUENCE), np.int64)}
            case "tiny":
                return {"input": random.integers(0, 256, (n, 256), np.uint8)}
            case "stylegan2":
                return {"input": random.standard_normal((n, 512), np.float32)}
        side = 1024 if self.model == "seg1024" else 224
        return {"input": random.standard_normal((n, 3, side, side), np.float32)}


def _cases(**batches: tuple[int, ...]) -> list[Case]:
    return [Case(model, batch) for model in MODELS for batch in batches.get(model, (1,))]


CPU_CASES = _cases(minilm=(1, 32), stylegan2=(STYLEGAN_BATCH,))
GPU_CASES = _cases(**dict.fromkeys(MODELS[:5], (1, 32)), seg1024=(1, 4), stylegan2=(STYLEGAN_BATCH,))


def select(defaults: list[Case], wanted: list[str]) -> list[Case]:
    """MODEL stands for its default cases; MODEL:BATCH is any batch size."""
    chosen = []
    for text in wanted:
        model, colon, batch = text.lower().partition(":")
        if model not in MODELS:
            raise ValueError(f"{text}: the models are {', '.join(MODELS)}")
        if colon and not (batch.isdecimal() and int(batch) > 0):
            raise ValueError(f"{text}: the batch size must be a positive number")
        chosen += [Case(model, int(batch))] if colon else [case for case in defaults if case.model == model]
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
        return self.models / f"{case.model}.onnx"
