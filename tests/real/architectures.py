"""Networks from transformers, with their published weights or with seeded ones in fewer layers, which need no download.

Each function gives what exporting.exported wants.
"""

import numpy as np
import sources
import torch
import transformers
from exporting import Called
from feeds import generator, piper_phonemes, writing


def pretrained(kind, repository, **options):
    sources.hub_file(repository, "config.json")
    return kind.from_pretrained(sources.hub_file(repository, "model.safetensors").parent, **options)


def tokens(batch, length):
    return generator(batch, length).integers(0, 1000, (batch, length))


def normal(*shape):
    return np.float32(generator(*shape).normal(size=shape))


def whisper(trained):
    if trained:
        return pretrained(transformers.WhisperForConditionalGeneration, sources.WHISPER)
    config = transformers.WhisperConfig(encoder_layers=2, decoder_layers=2, init_std=0.05)
    return transformers.WhisperForConditionalGeneration(config)


def spectrogram(batch):
    bands, frames = np.ogrid[:80, :3000]
    return {"features": np.float32(0.5 * np.sin(bands / 5 + 3 * np.sin(frames / 20)) + 0.2 * normal(batch, 80, 3000))}


def whisper_encoder(trained):
    encoder = whisper(trained).model.encoder
    return Called(lambda features: encoder(features)[0], encoder), spectrogram(2), {"features": {0: "batch"}}


def transcript(batch, length, frames):
    return {"ids": tokens(batch, length), "audio": normal(batch, frames, 384)}


def whisper_decoder(trained):
    model = whisper(trained)

    def logits(ids, audio):
        return model.proj_out(model.model.decoder(ids, torch.ones_like(ids), audio, use_cache=False)[0])

    axes = {"ids": {0: "batch", 1: "length"}, "audio": {0: "batch", 1: "frames"}}
    return Called(logits, model.model.decoder, model.proj_out), transcript(2, 5, 30), axes


def gpt2_layers(trained):
    return 6 if trained else 2


def continuation(layers, batch, length, past):
    """The later sentences of a batch are padded on the left."""
    mask = np.int64(np.arange(past + length) >= np.arange(batch)[:, None])
    positions = np.maximum(mask.cumsum(1) - 1, 0)[:, past:]
    cache = {f"past{i}": 0.5 * np.roll(normal(batch, 12, past, 64), i) for i in range(2 * layers)}
    return {"ids": tokens(batch, length), "mask": mask, "positions": positions} | cache


def gpt2(trained):
    """Gives the logits, then the keys and values of each layer."""
    layers = gpt2_layers(trained)
    if trained:
        model = pretrained(transformers.GPT2LMHeadModel, sources.GPT2)
    else:
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=layers, vocab_size=5003))

    def step(ids, mask, positions, *past):
        cache = transformers.DynamicCache()
        for layer in range(layers):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    feed = continuation(layers, 2, 3, 5)
    axes = {name: {0: "batch", 2: "past"} for name in feed}
    axes |= {"ids": {0: "batch", 1: "length"}, "positions": {0: "batch", 1: "length"}, "mask": {0: "batch", 1: "total"}}
    return Called(step, model), feed, axes


def photographs(batch, height, width):
    """The later images of a batch are padded on the right."""
    mask = np.arange(width) < width - 40 * np.arange(batch)[:, None, None] + np.zeros((height, 1))
    return {"pixels": writing(batch, height, width)["x"] * mask[:, None], "mask": np.int64(mask)}


def detr(trained):
    if trained:
        model = pretrained(transformers.DetrForObjectDetection, sources.DETR)
    else:
        backbone = transformers.ResNetConfig(depths=[2, 1, 1, 1], out_features=["stage4"])
        config = transformers.DetrConfig(backbone_config=backbone, encoder_layers=2, decoder_layers=2, num_labels=91)
        model = transformers.DetrForObjectDetection(config)

    def detect(pixels, mask):
        found = model(pixels, mask)
        return found.logits, found.pred_boxes

    axes = {"pixels": {0: "batch", 2: "height", 3: "width"}, "mask": {0: "batch", 1: "height", 2: "width"}}
    return Called(detect, model), photographs(2, 96, 128), axes


def vits_phonemes(batch, length):
    feed = piper_phonemes(batch, length)
    return {"ids": feed["input"] % 38, "mask": np.int64(np.arange(length) < feed["input_lengths"][:, None])}


def vits(_trained):
    """Piper's architecture, without noise."""
    config = transformers.VitsConfig(
        num_hidden_layers=2,
        prior_encoder_num_flows=2,
        upsample_initial_channel=128,
        noise_scale=0.0,
        noise_scale_duration=0.0,
    )
    model = transformers.VitsModel(config)
    axes = {name: {0: "batch", 1: "length"} for name in ("ids", "mask")}
    return Called(lambda ids, mask: model(ids, mask).waveform, model), vits_phonemes(2, 15), axes
