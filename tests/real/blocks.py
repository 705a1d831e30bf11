"""Attention, GELU and the norms, as PyTorch's layers and well-known model code spell them.

All go into one module, with an output each, since an export takes seconds however small it is.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from exporting import Called
from feeds import generator
from torch import nn

WIDTH, HEADS, DEPTH = 64, 4, 16
LOWEST = torch.finfo(torch.float32).min


def heads(x, count=HEADS):
    return x.view(x.shape[0], x.shape[1], count, -1).transpose(1, 2)


def scores(q, k):
    return q @ k.transpose(-1, -2)


def causal(q, k):
    return torch.arange(k.shape[-2]) <= torch.arange(q.shape[-2])[:, None] + (k.shape[-2] - q.shape[-2])


def additive(seen):
    return (1.0 - seen[:, None, None, :].float()) * LOWEST


def gpt2(q, k, v, seen):
    scaled = scores(q, k) / torch.full([], v.size(-1) ** 0.5)
    weights = torch.where(causal(q, k), scaled, torch.full([], LOWEST)) + additive(seen)
    return weights.softmax(-1).type(v.dtype) @ v


def bart(q, k, v, seen):
    batch, _, length, _ = q.shape
    q, k, v = (x.reshape(batch * HEADS, -1, DEPTH) for x in (q * DEPTH**-0.5, k, v))
    weights = torch.bmm(q, k.transpose(1, 2)).view(batch, HEADS, length, -1) + additive(seen)
    return torch.bmm(weights.view(batch * HEADS, length, -1).softmax(-1), v)


def llama(q, k, v, seen):
    k, v = (x[:, :2, None].expand(-1, 2, 2, -1, DEPTH).reshape(x.shape) for x in (k, v))
    return F.softmax(scores(q, k) * DEPTH**-0.5 + additive(seen), dim=-1, dtype=torch.float32).to(q.dtype) @ v


def in_half(q, k, v, seen):
    q, k, v = q.half(), k.half(), v.half()
    hidden = additive(seen).clamp(min=-65504).half()
    return (F.softmax(scores(q, k) * 0.25 + hidden, dim=-1, dtype=torch.float32).half() @ v).float()


def swin(q, k, v, seen):
    weights = scores(q * 0.25, k) + torch.linspace(0, 1, HEADS)[:, None, None] * seen[:, None, None, :]
    weights = weights.view(-1, 1, *weights.shape[1:]) + additive(seen)[:, None]
    return weights.view(-1, *weights.shape[2:]).softmax(-1) @ v


def grouped(q, k, v, seen):
    """Five axes: two groups of queries, each with one head of keys."""
    q = q.reshape(q.shape[0], 2, 2, -1, DEPTH)
    return (scores(q, k[:, :2, None]) / 4 + additive(seen)[:, None]).softmax(-1) @ v[:, :2, None]


def einsum(q, k, v, seen):
    return torch.einsum("bhij,bhjd->bhid", (torch.einsum("bhid,bhjd->bhij", q, k) * 0.25).softmax(-1), v)


def einsum_by_position(q, k, v, seen):
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return torch.einsum("bhts,bshd->bthd", (torch.einsum("bthd,bshd->bhts", q, k) / 4).softmax(-1), v)


def yolo(q, k, v, seen):
    """Channels first, with the weights on the right."""
    return v.transpose(-1, -2) @ (scores(q, k) * 0.25).softmax(-1).transpose(-2, -1)


def filled(value):
    return lambda q, k, v, seen: (scores(q, k) / 4).masked_fill(~seen[:, None, None, :], value).softmax(-1) @ v


# Keys and values come from a cache, so they are longer than the queries.
ATTENTION = {
    "bert": lambda q, k, v, seen: (scores(q, k) / math.sqrt(DEPTH) + additive(seen)).softmax(-1) @ v,
    "size_from_shape": lambda q, k, v, seen: (scores(q, k) * q.shape[-1] ** -0.5).softmax(-1) @ v,
    "filled_with_infinity": filled(-math.inf),
    "filled_with_a_billion": filled(-1e9),
    "subtracted": lambda q, k, v, seen: (scores(q, k) / 4 - 1e4 * (~seen)[:, None, None, :]).softmax(-1) @ v,
    "scaled_after_mask": lambda q, k, v, seen: (
        (scores(q, k).masked_fill(~seen[:, None, None, :], -math.inf) / 4).softmax(-1) @ v
    ),
    **{f.__name__: f for f in (gpt2, bart, llama, in_half, swin, grouped, einsum, einsum_by_position, yolo)},
}
SDPA = {
    "sdpa": lambda q, k, v, seen: F.scaled_dot_product_attention(q, k, v),
    "sdpa_causal": lambda q, k, v, seen: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    "sdpa_boolean": lambda q, k, v, seen: F.scaled_dot_product_attention(q, k, v, seen[:, None, None] & causal(q, k)),
    "sdpa_additive": lambda q, k, v, seen: F.scaled_dot_product_attention(
        q, k, v, additive(seen).expand(-1, 1, q.shape[2], -1), scale=0.3
    ),
}


def centred(x, axis):
    return x - x.mean(axis, keepdim=True)


def with_variance(x):
    return centred(x, -1) * torch.rsqrt(x.var(-1, keepdim=True, unbiased=False) + 1e-5)


def convnext(x):
    x = x.transpose(1, 2)
    return centred(x, 1) / torch.sqrt(centred(x, 1).pow(2).mean(1, keepdim=True) + 1e-6)


def llama_norm(x):
    x = x.half().float()
    return (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)).half().float()


NORMS = {
    "layer_norm": lambda x: F.layer_norm(x, [WIDTH], torch.linspace(1, 2, WIDTH), torch.linspace(-1, 1, WIDTH)),
    "layer_norm_of_two_axes": lambda x: F.layer_norm(x.unflatten(-1, (HEADS, DEPTH)), [HEADS, DEPTH]),
    "group_norm": lambda x: F.group_norm(x.transpose(1, 2), 8, torch.linspace(1, 2, WIDTH), torch.ones(WIDTH)),
    "instance_norm": lambda x: F.instance_norm(x.transpose(1, 2), weight=torch.ones(WIDTH), bias=torch.ones(WIDTH)),
    "with_variance": with_variance,
    "convnext": convnext,
    "rms_llama": llama_norm,
    "rms_by_power": lambda x: x * ((x * x).mean(-1, keepdim=True) + 1e-6) ** -0.5,
    "rms_divided": lambda x: x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt(),
}

GELUS = {
    "gelu": F.gelu,
    "gelu_spelled": lambda x: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0))),
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "gelu_tanh_gpt2": lambda x: 0.5 * x * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x.pow(3.0)))),
    "gelu_tanh_fast": lambda x: 0.5 * x * (1.0 + torch.tanh(x * 0.7978845608 * (1.0 + 0.044715 * x * x))),
}


def forms(exporter, opset):
    """Those that this exporter can write: of attention, of norms, of GELU, and nn.MultiheadAttention's need_weights."""
    attention, norms, multihead = ATTENTION | (SDPA if opset >= 14 else {}), dict(NORMS), {"multihead_eager": True}
    if opset >= 14:
        multihead["multihead_sdpa"] = False
    if exporter == "dynamo":
        attention["sdpa_grouped"] = lambda q, k, v, seen: F.scaled_dot_product_attention(
            q, k[:, :2], v[:, :2], enable_gqa=True
        )
        norms["rms_norm"] = lambda x: F.rms_norm(x, [WIDTH], torch.linspace(1, 2, WIDTH), 1e-6)
    return attention, norms, GELUS, multihead


def names(exporter, opset):
    """Of the outputs, in order."""
    return [name for group in forms(exporter, opset) for name in group]


def feed(batch, length, past):
    random = generator(batch, length, past)
    seen = np.arange(past + length) < past + length - np.arange(batch)[:, None]
    x, cache = (np.float32(random.normal(size=(batch, count, WIDTH))) for count in (length, past))
    return {"x": x, "cache": cache, "seen": seen}


def module(exporter, opset):
    attention, norms, gelus, need_weights = forms(exporter, opset)
    # Each form has its own projection, so that an exporter cannot merge two.
    layers = nn.ModuleDict({name: nn.Linear(WIDTH, WIDTH) for name in names(exporter, opset)})
    multihead = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)

    def outputs(x, cache, seen):
        joined = torch.cat([cache, x], 1)
        results = [
            form(heads(layers[name](x)), heads(layers[name](joined)), heads(joined), seen)
            for name, form in attention.items()
        ]
        results += [form(layers[name](x)) for name, form in (norms | gelus).items()]
        for name, weights in need_weights.items():
            results.append(multihead(layers[name](x), joined, joined, ~seen, need_weights=weights)[0])
        return tuple(results)

    axes = {"x": {0: "batch", 1: "length"}, "cache": {0: "batch", 1: "past"}, "seen": {0: "batch", 1: "total"}}
    return Called(outputs, layers, multihead), feed(2, 5, 3), axes
