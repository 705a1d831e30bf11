"""The suite: seeded PyTorch models, one for each kind of workload that users bring, and their export to ONNX.

The model libraries are imported where they are used, since each takes seconds.
"""

# The type checker runs without PyTorch, so it cannot see nn.Module.
# mypy: allow-subclassing-any

import os
import warnings
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.cases import STYLEGAN_BATCH, Array, Case


class ModulatedConv(nn.Module):
    """StyleGAN2's convolution: weights scaled per sample, run as one grouped convolution."""

    def __init__(self, cin: int, cout: int, kernel: int, demodulate: bool = True) -> None:
        super().__init__()
        self.style = nn.Linear(512, cin)
        self.weight = nn.Parameter(torch.randn(cout, cin, kernel, kernel) / (cin * kernel**2) ** 0.5)
        self.demodulate = demodulate

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        n, c, h, wd = x.shape
        weight = self.weight[None] * (self.style(w)[:, None, :, None, None] + 1)
        if self.demodulate:
            weight = weight * torch.rsqrt((weight**2).sum((2, 3, 4), keepdim=True) + 1e-4)
        y = F.conv2d(x.reshape(1, n * c, h, wd), weight.flatten(0, 1), padding=weight.shape[-1] // 2, groups=n)
        return y.reshape(n, -1, h, wd)


class StyleGan2(nn.Module):
    """A 128-pixel generator."""

    def __init__(self) -> None:
        super().__init__()
        widths = [512, 512, 512, 512, 256, 128, 64]
        self.mapping = nn.Sequential(*[m for _ in range(8) for m in (nn.Linear(512, 512), nn.LeakyReLU(0.2))])
        self.start = nn.Parameter(torch.randn(1, 512, 4, 4))
        self.blocks = nn.ModuleList(
            nn.ModuleList([ModulatedConv(a, b, 3), ModulatedConv(b, b, 3), ModulatedConv(b, 3, 1, False)])
            for a, b in pairwise(widths)
        )

    def forward(self, z: Tensor) -> Tensor:
        w = self.mapping(F.normalize(z, dim=1))
        x, rgb = self.start.expand(z.shape[0], -1, -1, -1), None
        for i, (first, second, to_rgb) in enumerate(self.blocks):
            if i:
                x, rgb = (F.interpolate(t, scale_factor=2.0, mode="bilinear") for t in (x, rgb))
            x = F.leaky_relu(second(F.leaky_relu(first(x, w), 0.2), w), 0.2)
            rgb = to_rgb(x, w) if rgb is None else rgb + to_rgb(x, w)
        return rgb


class Segmenter(nn.Module):
    """ResNet-50 with a feature pyramid and a full-resolution mask head."""

    def __init__(self) -> None:
        super().__init__()
        import timm

        self.body = timm.create_model("resnet50", features_only=True, out_indices=(1, 2, 3, 4), zero_init_last=False)
        self.lateral = nn.ModuleList(nn.Conv2d(c, 256, 1) for c in (256, 512, 1024, 2048))
        self.smooth = nn.ModuleList(nn.Conv2d(256, 64, 3, padding=1) for _ in range(4))
        self.head = nn.Sequential(
            nn.Conv2d(256, 64, 3, padding=1),
            nn.ReLU(),
            nn.ConvTranspose2d(64, 64, 2, 2),
            nn.ReLU(),
            nn.ConvTranspose2d(64, 1, 2, 2),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        levels = [conv(f) for conv, f in zip(self.lateral, self.body(x), strict=True)]
        for i in (2, 1, 0):
            levels[i] = levels[i] + F.interpolate(levels[i + 1], scale_factor=2.0)
        maps = [conv(f) for conv, f in zip(self.smooth, levels, strict=True)]
        maps = [F.interpolate(m, scale_factor=2.0**i, mode="bilinear") if i else m for i, m in enumerate(maps)]
        return self.head(torch.cat(maps, 1))


class Encoder(nn.Module):
    def __init__(self, **sizes: int) -> None:
        super().__init__()
        from transformers import BertConfig, BertModel

        self.bert = BertModel(BertConfig(**sizes), add_pooling_layer=False)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        bias = (1.0 - mask[:, None, None, :].to(self.bert.dtype)) * -1e4
        return self.bert.encoder(self.bert.embeddings(ids), attention_mask=bias)[0]


class TinyBytes(nn.Module):
    """A small classifier over raw bytes, called millions of times."""

    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10))

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x.float() / 255).softmax(-1)


def _vision(name: str) -> nn.Module:
    import torchvision

    return torchvision.models.get_model(name)


def _vit() -> nn.Module:
    import timm

    return timm.create_model("vit_base_patch16_224")


SUITE: dict[str, Callable[[], nn.Module]] = {
    "resnet50": lambda: _vision("resnet50"),
    "mobilenetv2": lambda: _vision("mobilenet_v2"),
    "vit_b16": _vit,
    "bert_base": Encoder,
    "minilm": lambda: Encoder(hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
    "seg1024": Segmenter,
    "stylegan2": StyleGan2,
    "tiny": TinyBytes,
}


def build(name: str) -> nn.Module:
    return fitted(SUITE[name])


def fitted(make: Callable[[], nn.Module], side: int = 224) -> nn.Module:
    """The model in eval mode, its batch norms fitted to one batch so that activations stay in fp16's range."""
    torch.set_num_threads(2)  # The fitted statistics depend on the order of sums.
    torch.manual_seed(0)
    model = make()
    norms = [m for m in model.modules() if isinstance(m, nn.BatchNorm2d)]
    if norms:
        for norm in norms:
            norm.momentum = 1.0
        with torch.no_grad():
            model.train()(torch.randn(4, 3, side, side))
    return model.eval().requires_grad_(False)


def export(name: str, path: Path) -> None:
    """Writes the model with dynamic batch and sequence axes."""
    fixed = name == "stylegan2"
    feed = Case(name, STYLEGAN_BATCH if fixed else 1).feed()
    axes = {0: "batch", 1: "sequence"} if "mask" in feed else {0: "batch"}
    write_onnx(build(name), feed, path, None if fixed else axes)


def write_onnx(model: nn.Module, feed: dict[str, Array], path: Path, axes: dict[int, str] | None) -> None:
    """The file appears only when it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                model,
                tuple(torch.from_numpy(array).to(next(model.parameters()).device) for array in feed.values()),
                str(partial),
                input_names=list(feed),
                output_names=["output"],
                dynamic_axes={each: dict(axes) for each in (*feed, "output")} if axes else None,
                opset_version=17,
                dynamo=False,
            )
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
