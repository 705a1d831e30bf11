"""What is measured: the cases, their inputs, and the settings of one comparison."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

MODELS = ("resnet50", "mobilenetv2", "vit_b16", "bert_base", "minilm", "seg1024", "stylegan2", "tiny")
INT8_MODELS = ("resnet50_int8", "minilm_int8", "tiny_int8")
# Published models, which tests/real/timed.py fetches or exports.
REAL_SETS = {
    "real": (
        *("minilm", "minilm_quantized", "piper", "kokoro", "silero"),
        *("ocr_detector", "ocr_classifier", "ocr_recogniser"),
        *("whisper_encoder", "whisper_decoder", "gpt2_prompt", "gpt2_step", "detr"),
    ),
    "q4": ("minilm_q4", "gpt2_prompt_q4", "gpt2_step_q4"),
}
# The wide suite: each model's batch size on a GPU, and the shape of one sample. A single axis is of tokens.
WIDE_MODELS = {
    "rtdetr": (1, (3, 640, 640)),
    "segformer": (4, (3, 512, 512)),
    "dinov2": (4, (3, 518, 518)),
    "sam": (1, (3, 1024, 1024)),
    "whisper": (1, (80, 3000)),
    "modernbert": (4, (1024,)),
    "deberta": (8, (384,)),
    "sd_unet": (2, (4, 64, 64)),
    "sd_vae": (1, (4, 64, 64)),
    "esrgan": (1, (3, 256, 256)),
    "unet3d": (1, (1, 96, 96, 96)),
    "bilstm": (16, (200, 256)),
}
WIDE_ONLY_ON_GPU = ("sam", "sd_unet", "sd_vae")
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

    def feed_in(self, precision: str) -> dict[str, Array]:
        real = np.float16 if precision == "fp16" else np.float32
        return {name: array.astype(real) if array.dtype.kind == "f" else array for name, array in self.feed().items()}


@dataclass(frozen=True)
class FileCase(Case):
    """Any model, with its inputs by name in an .npz file."""

    file: Path
    inputs: Path
    before_quantising: "FileCase | None" = None

    def __str__(self) -> str:
        return self.model

    @property
    def unquantised(self) -> Case:
        return self.before_quantising or self

    def feed(self) -> dict[str, Array]:
        return dict(np.load(self.inputs))


class RealCase(FileCase):
    """One whose files are made when they are missing."""


@dataclass(frozen=True)
class WideCase(Case):
    """`model` names its file, which has fixed shapes."""

    architecture: str

    def __str__(self) -> str:
        return f"wide/{self.architecture}:{self.batch}"

    def feed(self) -> dict[str, Array]:
        random, shape = np.random.default_rng(0), (self.batch, *WIDE_MODELS[self.architecture][1])
        if len(shape) == 2:
            return {"input": random.integers(5, 30000, shape), "mask": np.ones(shape, np.int64)}
        feed: dict[str, Array] = {"input": random.standard_normal(shape, np.float32)}
        if self.architecture == "sd_unet":
            feed["time"] = np.full(self.batch, 500, np.float32)
            feed["context"] = random.standard_normal((self.batch, 77, 768), np.float32)
        return feed


def _wide_cases(text: str, on_gpu: bool) -> list[WideCase]:
    match = re.fullmatch(rf"wide(?:/({'|'.join(WIDE_MODELS)})(?::([1-9]\d*))?)?", text.lower())
    if not match:
        raise ValueError(f"{text}: write wide, or wide/NAME and any :BATCH; the names are {', '.join(WIDE_MODELS)}")
    names = [match[1]] if match[1] else [name for name in WIDE_MODELS if on_gpu or name not in WIDE_ONLY_ON_GPU]
    batches = {name: int(match[2] or (WIDE_MODELS[name][0] if on_gpu else 1)) for name in names}
    return [WideCase(f"wide/{name}-{batch}", batch, name) for name, batch in batches.items()]


def _file_case(text: str) -> FileCase:
    quantised = re.fullmatch(r"(.*)=(.*\.npz)=(.*)", text)
    paths = [Path(part) for part in (quantised.groups() if quantised else text.rsplit("=", 1))]
    for path in paths:
        if not path.is_file():
            raise ValueError(f"{text}: there is no file {path}")
    file, inputs = paths[:2]
    return FileCase(inputs.stem, 1, file, inputs, FileCase(paths[2].stem, 1, paths[2], inputs) if quantised else None)


def _real_case(name: str, models: Path) -> RealCase:
    source = re.sub(r"_(quantized|q4)$", "", name)
    file = models / "real" / f"{name}.onnx"
    return RealCase(
        f"real/{name}", 1, file, file.with_suffix(".npz"), _real_case(source, models) if source != name else None
    )


def _real_cases(text: str, models: Path) -> list[RealCase]:
    known = [name for names in REAL_SETS.values() for name in names]
    names = REAL_SETS.get(text.lower(), (text.lower().removeprefix("real/"),))
    if names[0] not in known:
        raise ValueError(f"{text}: the real models are {', '.join(known)}")
    return [_real_case(name, models) for name in names]


def _cases(**batches: tuple[int, ...]) -> list[Case]:
    return [Case(model, batch) for model in MODELS for batch in batches.get(model, (1,))]


CPU_CASES = _cases(minilm=(1, 32), stylegan2=(STYLEGAN_BATCH,)) + [Case(model, 1) for model in INT8_MODELS]
GPU_CASES = _cases(**dict.fromkeys(MODELS[:5], (1, 32)), seg1024=(1, 4), stylegan2=(STYLEGAN_BATCH,))


def select(defaults: list[Case], wanted: list[str], models: Path = Path()) -> list[Case]:
    """Reads the cases as compare.py's help describes them. MODEL stands for its default cases."""
    chosen: list[Case] = []
    for text in wanted:
        if "=" in text:
            chosen.append(_file_case(text))
            continue
        if text.lower() in REAL_SETS or text.lower().startswith("real/"):
            chosen += _real_cases(text, models)
            continue
        if text.lower().startswith("wide"):
            chosen += _wide_cases(text, on_gpu=defaults is GPU_CASES)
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
    side_by_side: bool = False
    cuda_provider: bool = False  # whether ONNX Runtime is a peer on the GPU

    def path(self, case: Case) -> Path:
        return case.file if isinstance(case, FileCase) else self.models / f"{case.model}.onnx"
