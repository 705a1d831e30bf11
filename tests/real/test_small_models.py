"""The published models that take a few seconds in all. They are skipped where they cannot be downloaded."""

import numpy as np
import pytest
from checking import assert_close, load_oracle
from feeds import FEEDS, silero_chunk, voice
from settings import agree, assert_as_accurate, each_device
from sources import IN_WHEELS, published


@each_device
@pytest.mark.parametrize("name", [*IN_WHEELS, "minilm"])
def test_agrees_with_onnx_runtime(device, name):
    agree(device, published(name), FEEDS[name]())


@each_device
def test_silero_follows_a_stream(device):
    """Each runtime carries its own state, through speech and then silence."""
    sound = np.concatenate([voice(1, 20 * 512, 16000), np.zeros((1, 20 * 512), np.float32)], axis=1)

    def probabilities(session):
        feed = silero_chunk(1, 16000)
        for start in range(0, sound.shape[1] - 576, 512):
            probability, feed["state"] = session.run(None, feed | {"input": sound[:, start : start + 576]})
            yield probability.item()

    wanted = np.float32(list(probabilities(load_oracle(published("silero")))))
    assert wanted.max() > 0.9 and wanted[-1] < 0.1
    assert_close(np.float32(list(probabilities(device.load(published("silero"))))), wanted)


@each_device
def test_quantised_minilm(device):
    assert_as_accurate(device, published("minilm_quantized"))
