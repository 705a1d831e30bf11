"""The wide suite: architectures that people deploy, with seeded weights and one tensor out.

harness/cases.py has their inputs. The model libraries are imported where they are used, since each takes seconds.
"""

# mypy: allow-subclassing-any

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from harness.cases import WideCase
from models import suite

Maker = Callable[[], nn.Module]


class Call(nn.Module):
    def __init__(self, inner: nn.Module, call: Callable[..., Tensor]) -> None:
        super().__init__()
        self.inner, self.call = inner, call

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.call(self.inner, *inputs)


def _first(model: nn.Module, *inputs: Tensor) -> Tensor:
    return model(*inputs)[0]


def _transformer(model: str, config: str, call: Callable[..., Tensor] = _first, **sizes: Any) -> Maker:
    def make() -> nn.Module:
        import transformers

        return Call(getattr(transformers, model)(getattr(transformers, config)(**sizes)), call)

    return make


def _timm(name: str) -> Maker:
    return lambda: importlib.import_module("timm").create_model(name)


def _unet() -> nn.Module:
    model = importlib.import_module("diffusers").UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
    return Call(model, lambda m, x, time, context: m(x, time, context).sample)


def _vae() -> nn.Module:
    vae = importlib.import_module("diffusers.models.autoencoders.vae")
    return vae.Decoder(4, 3, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512), 2)


class DenseBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(64 + 32 * i, 32 if i < 4 else 64, 3, padding=1) for i in range(5))

    def forward(self, x: Tensor) -> Tensor:
        parts = [x]
        for conv in self.convs[:4]:
            parts.append(nn.functional.leaky_relu(conv(torch.cat(parts, 1)), 0.2))
        return x + 0.2 * self.convs[4](torch.cat(parts, 1))


def _esrgan() -> nn.Module:
    up = [
        layer
        for _ in range(2)
        for layer in (nn.Upsample(scale_factor=2.0), nn.Conv2d(64, 64, 3, padding=1), nn.LeakyReLU(0.2))
    ]
    return nn.Sequential(
        nn.Conv2d(3, 64, 3, padding=1), *[DenseBlock() for _ in range(18)], *up, nn.Conv2d(64, 3, 3, padding=1)
    )


def _unet3d() -> nn.Module:
    def block(a: int, b: int, stride: int = 1) -> list[nn.Module]:
        return [nn.Conv3d(a, b, 3, stride, 1), nn.InstanceNorm3d(b, affine=True), nn.LeakyReLU()]

    down = [*block(1, 32), *block(32, 32), *block(32, 64, 2), *block(64, 64)]
    return nn.Sequential(*down, nn.ConvTranspose3d(64, 32, 2, 2), *block(32, 32), nn.Conv3d(32, 4, 1))


WIDE: dict[str, Maker] = {
    "rtdetr": _transformer("RTDetrModel", "RTDetrConfig", lambda m, x: m(x).last_hidden_state.mean(1)),
    "segformer": _transformer("SegformerForSemanticSegmentation", "SegformerConfig"),
    "dinov2": _timm("vit_base_patch14_dinov2"),
    "sam": _timm("samvit_base_patch16"),
    "whisper": _transformer(
        "WhisperModel",
        "WhisperConfig",
        lambda m, x: m.encoder(x)[0],
        d_model=768,
        encoder_layers=12,
        encoder_attention_heads=12,
        encoder_ffn_dim=3072,
        decoder_layers=1,
    ),
    "modernbert": _transformer("ModernBertModel", "ModernBertConfig"),
    "deberta": _transformer(
        "DebertaV2Model",
        "DebertaV2Config",
        hidden_size=768,
        num_hidden_layers=12,
        num_attention_heads=12,
        intermediate_size=3072,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        position_biased_input=False,
    ),
    "sd_unet": _unet,
    "sd_vae": _vae,
    "esrgan": _esrgan,
    "unet3d": _unet3d,
    "bilstm": lambda: Call(nn.LSTM(256, 256, 2, batch_first=True, bidirectional=True), _first),
}


def build(case: WideCase) -> nn.Module:
    """The model in eval mode, its batch norms fitted to one batch so that activations stay in fp16's range."""
    torch.set_num_threads(2)  # The fitted statistics depend on the order of sums.
    torch.manual_seed(0)
    model = WIDE[case.architecture]().eval()
    if norms := [m for m in model.modules() if isinstance(m, nn.BatchNorm2d)]:
        for norm in norms:
            norm.momentum = 1.0
            norm.train()
        with torch.no_grad():
            model(torch.randn(2, *case.feed()["input"].shape[1:]))
    return model.eval().requires_grad_(False)


def export(case: WideCase, path: Path) -> None:
    suite.write_onnx(build(case), case.feed(), path, axes=None)
