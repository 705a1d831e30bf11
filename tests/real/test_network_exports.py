"""whisper-tiny, distilgpt2, detr-resnet-50 and VITS from both of PyTorch's exporters.

`-k seeded` selects those that need no download.
"""

import collections
import re

import architectures as nets
import numpy as np
import pytest
from checking import assert_close, load_oracle
from exporting import exported
from settings import agree, each_device, each_setting

import keelrt

each_exporter = pytest.mark.parametrize(("exporter", "opset"), [("torchscript", 17), ("dynamo", 18)])
each_weights = pytest.mark.parametrize("trained", [True, False], ids=["trained", "seeded"])


def export(make, trained, exporter, opset):
    return exported(("" if trained else "seeded_") + make.__name__, exporter, opset, make, trained)


def assert_recognised(path, setting, attention, gelu):
    text = keelrt.dump(path, "epilogues", setting.options())
    found = collections.Counter(re.findall(r"= (attention|softmax|erf|tanh|sqrt)|activation=(gelu)", text))
    assert found == +collections.Counter({("attention", ""): attention, ("", "gelu"): gelu})


@each_setting
@each_exporter
@each_weights
def test_whisper_encoder(setting, trained, exporter, opset):
    path, layers = export(nets.whisper_encoder, trained, exporter, opset), 4 if trained else 2
    agree(setting, path, [nets.spectrogram(1), nets.spectrogram(2)])
    assert_recognised(path, setting, layers, layers + 2)


@each_setting
@each_exporter
@each_weights
def test_whisper_decoder(setting, trained, exporter, opset):
    path, layers = export(nets.whisper_decoder, trained, exporter, opset), 4 if trained else 2
    agree(setting, path, [nets.transcript(1, 4, 1500), nets.transcript(3, 11, 200), nets.transcript(1, 1, 77)])
    assert_recognised(path, setting, 2 * layers, layers)


@each_setting
@each_exporter
@each_weights
def test_gpt2(setting, trained, exporter, opset):
    path, layers = export(nets.gpt2, trained, exporter, opset), nets.gpt2_layers(trained)
    agree(setting, path, [nets.continuation(layers, *sizes) for sizes in [(1, 9, 0), (3, 1, 40), (2, 6, 17)]])
    assert_recognised(path, setting, layers, layers)


@each_device
@each_exporter
@each_weights
@pytest.mark.filterwarnings("error::keelrt.Notice")
def test_gpt2_generates_from_its_own_cache(device, trained, exporter, opset):
    """One plan serves the prompt, whose cache is empty, and every step after it."""
    path, layers = export(nets.gpt2, trained, exporter, opset), nets.gpt2_layers(trained)

    def generated(session):
        feed = nets.continuation(layers, 1, 5, 0)
        for length in range(5, 13):
            logits, *cache = session.run(None, feed)
            yield logits[0, -1]
            feed = {"ids": logits[:, -1:].argmax(-1), "mask": np.ones((1, length + 1), np.int64)}
            feed |= {"positions": np.int64([[length]])} | {f"past{i}": part for i, part in enumerate(cache)}

    assert_close(np.stack(list(generated(device.load(path)))), np.stack(list(generated(load_oracle(path)))))


@each_device
@each_exporter
@each_weights
def test_detr(device, trained, exporter, opset):
    path, layers = export(nets.detr, trained, exporter, opset), 6 if trained else 2
    agree(device, path, [nets.photographs(1, 240, 320), nets.photographs(2, 133, 187)])
    assert_recognised(path, device, 3 * layers, 0)


@each_device
def test_seeded_vits(device):
    agree(device, export(nets.vits, False, "torchscript", 17), [nets.vits_phonemes(1, 31), nets.vits_phonemes(2, 15)])
