"""Seeded inputs that resemble real ones enough to take a trained model out of its resting state."""

import numpy as np


def generator(*seed):
    return np.random.default_rng(seed)


def sentences(batch, length):
    """For BERT. Each is shorter than the one before, and padded."""
    ids = generator(batch, length).integers(2000, 12000, (batch, length))
    ends = length - np.arange(batch)[:, None] * (length // (2 * batch))
    mask = np.int64(np.arange(length) < ends)
    ids[:, 0] = 101
    np.put_along_axis(ids, ends - 1, 102, axis=1)
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def writing(batch, height, width):
    """Lines of dark, blocky glyphs on white, scaled to [-1, 1]."""
    random = generator(batch, height, width)
    rows, columns = np.ogrid[:height, :width]
    strokes = random.random((batch, 1, height // 4 + 1, width // 4 + 1)) < 0.55
    in_glyph = (abs(rows % 48 - 24) < 13) & (columns % 24 >= 4) & (columns > 12) & (columns < width - 12)
    ink = strokes[..., rows // 4, columns // 4] & in_glyph
    return {"x": np.float32(0.9 - 1.7 * ink + random.normal(0, 0.03, (batch, 3, height, width)))}


def voice(batch, samples, rate):
    """A gliding vowel in syllables, over faint noise."""
    time = np.arange(samples) / rate
    pitch = 110 + 30 * np.arange(batch)[:, None] + 25 * np.sin(9 * time)
    phase = 2 * np.pi * np.cumsum(pitch, axis=1) / rate
    sound = sum(
        np.sin(n * phase) / (1 + ((n * pitch - formant - 200 * np.sin(14 * time)) / 90) ** 2)
        for n in range(1, 20)
        for formant in (600, 1300, 2500)
    )
    return np.float32(0.1 * sound * np.sin(10 * time) ** 2 + generator(batch).normal(0, 0.002, sound.shape))


def piper_phonemes(batch, length):
    """Piper puts a blank between phonemes. The scales are the voice's own: noise, length, noise of durations."""
    ids = generator(batch, length).integers(14, 39, (batch, length))
    ids[:, 1::2], ids[:, 0], ids[:, -1] = 0, 1, 2
    return {"input": ids, "input_lengths": length - 4 * np.arange(batch), "scales": np.float32([0.667, 1, 0.8])}


# "Hello world." and "Hi.", between the marks for start and end.
KOKORO_PHRASES = [[0, 50, 83, 54, 156, 31, 16, 65, 156, 87, 54, 46, 4, 0], [0, 50, 156, 25, 4, 0]]


def kokoro_phrase(index):
    style = np.float32(generator(index).normal(0, 0.1, (1, 256)))
    return {"input_ids": np.int64([KOKORO_PHRASES[index]]), "style": style, "speed": np.float32([1.3])}


def silero_chunk(batch, rate):
    samples = 576 * rate // 16000
    state = np.zeros((2, batch, 128), np.float32)
    return {"input": voice(batch, 5 * samples, rate)[:, -samples:], "state": state, "sr": np.array(rate)}


def silero_chunks(count):
    state = np.zeros((1, 1, 128), np.float32)
    return {"input": voice(1, 576 * count, 16000).reshape(count, 576), "h": state, "c": state}


FEEDS = {
    "minilm": lambda: [sentences(1, 9), sentences(3, 37), sentences(2, 128)],
    "ocr_detector": lambda: [writing(1, 192, 320), writing(2, 96, 160)],
    "ocr_classifier": lambda: [writing(1, 48, 192), writing(5, 48, 100)],
    "ocr_recogniser": lambda: [writing(1, 48, 320), writing(3, 48, 170)],
    "silero": lambda: [silero_chunk(1, 16000), silero_chunk(3, 16000), silero_chunk(2, 8000)],
    "silero_opset15": lambda: [silero_chunk(1, 16000), silero_chunk(3, 16000)],
    "silero_sequence": lambda: [silero_chunks(30), silero_chunks(1)],
    "piper": lambda: [piper_phonemes(1, 31), piper_phonemes(2, 15)],
    "kokoro": lambda: [kokoro_phrase(0), kokoro_phrase(1)],
}
