"""Architectures outside the suite, named on the command line, with seeded random weights.

timm/NAME, torchvision/NAME    an image model; NAME@256 sets the side, which is 224 otherwise
transformers/TYPE              a text model of that `model_type` at its default size, on 128 tokens without a mask
transformers/TYPE@224          an image model of that type
"""

# mypy: allow-subclassing-any

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.cases import SEQUENCE, Array, Case

BATCHES = (1, 32)
NAME = re.compile(r"(timm|torchvision|transformers)/([\w.-]+)(?:@([1-9]\d*))?(?::([1-9]\d*))?")


@dataclass(frozen=True)
class OutsideCase(Case):
    """`model` names its file. Many exporters' traces fix the batch size, so each has a file of its own."""

    library: str
    architecture: str
    side: int  # 0 for text

    def __str__(self) -> str:
        return f"{self.library}/{self.architecture}:{self.batch}"

    def feed(self) -> dict[str, Array]:
        random = np.random.default_rng(0)
        if self.side:
            return {"input": random.standard_normal((self.batch, 3, self.side, self.side), np.float32)}
        return {"input": random.integers(5, 250, (self.batch, SEQUENCE))}


def cases_named(text: str) -> list[Case]:
    """With :BATCH one case, and else one for each of BATCHES."""
    if not (match := NAME.fullmatch(text)):
        raise ValueError(f"{text}: write timm/NAME, torchvision/NAME or transformers/TYPE, then any @SIDE and :BATCH")
    library, name = match[1], match[2]
    side = int(match[3] or (0 if library == "transformers" else 224))
    batches = (int(match[4]),) if match[4] else BATCHES
    return [OutsideCase(f"outside/{library}-{name}-{side}-{each}", each, library, name, side) for each in batches]


def build(case: OutsideCase) -> Any:
    from models import suite

    return suite.fitted(lambda: _without_zero_weights(_make(case)), case.side)


def export(case: OutsideCase, model: Any, path: Path) -> None:
    from models import suite

    suite.write_onnx(model, case.feed(), path, axes=None)


def _without_zero_weights(model: Any) -> Any:
    """Some architectures start their last layer at 0, and then have no output to measure an error against."""
    for name, parameter in model.named_parameters():
        if name.endswith("weight") and parameter.dim() > 1 and not parameter.any():
            parameter.data.normal_(std=parameter[0].numel() ** -0.5)
    return model


def _make(case: OutsideCase) -> Any:
    if case.library == "torchvision":
        import torchvision

        return torchvision.models.get_model(case.architecture)
    if case.library == "timm":
        import timm

        fixed = getattr(timm.models.get_pretrained_cfg(case.architecture), "fixed_input_size", False)
        return timm.create_model(case.architecture, **({"img_size": case.side} if fixed else {}))
    return _transformer(case)


def _transformer(case: OutsideCase) -> Any:
    import torch
    import transformers

    class LastHiddenState(torch.nn.Module):
        def __init__(self, model: Any) -> None:
            super().__init__()
            self.model = model
            self.is_causal = any(getattr(each, "is_causal", False) for each in model.modules())

        def forward(self, x: Any) -> Any:
            # Without a mask a decoder looks for packed sequences, with an operator that the exporter lacks.
            if self.is_causal and torch.jit.is_tracing():
                return self.model(x, attention_mask=torch.ones(x.shape, dtype=torch.int64))[0]
            return self.model(x)[0]

    config = transformers.AutoConfig.for_model(case.architecture)
    config.use_cache = False
    if case.side and hasattr(config, "image_size"):
        config.image_size = case.side
    model = transformers.AutoModel.from_config(config)
    return LastHiddenState(model.get_encoder() if getattr(config, "is_encoder_decoder", False) else model)
