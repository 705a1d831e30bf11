"""Text to speech: a piper voice, and Kokoro."""

import numpy as np
import onnx
from checking import assert_close, load_oracle
from feeds import FEEDS, generator
from kokoro_cuts import kokoro, with_cuts
from onnx import helper, numpy_helper
from settings import agree, each_device, error
from sources import made, published


def fix_noise(path):
    """Saves piper with each RandomNormalLike replaced by a corner of one seeded table."""
    model = onnx.load(published("piper"))
    constants = {"noise": np.float32(generator(0).normal(size=(2, 192, 1024))), "origin": np.int64([0, 0, 0])}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    nodes = []
    for node in model.graph.node:
        if node.op_type == "RandomNormalLike":
            nodes.append(helper.make_node("Shape", node.input, [shape := f"{node.name}/shape"]))
            node = helper.make_node("Slice", ["noise", "origin", shape], node.output)
        nodes.append(node)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    onnx.save(model, path)


@each_device
def test_piper_with_fixed_noise(device):
    agree(device, made("piper_with_fixed_noise", fix_noise), FEEDS["piper"]())


@each_device
def test_piper_as_published(device):
    agree(device, published("piper"), [feed | {"scales": np.float32([0, 1, 0])} for feed in FEEDS["piper"]()])


@each_device
def test_kokoro_in_three_parts(device):
    whole = load_oracle(kokoro(cut=False))
    agree(device, kokoro(cut=True), [with_cuts(feed, whole.run(None, feed)) for feed in FEEDS["kokoro"]()])


@each_device
def test_kokoro_as_published(device):
    """ONNX Runtime goes on from KeelRT's own phase and spectrum, and must reach the waveform of the unchanged file."""
    session, tapped, oracle = device.load(published("kokoro")), device.load(kokoro(False)), load_oracle(kokoro(True))
    for feed in FEEDS["kokoro"]():
        taps = tapped.run(None, feed)
        outputs, expected = [session.run(None, feed)[0], *taps[1:]], oracle.run(None, with_cuts(feed, taps))
        print(f"error {max(map(error, outputs, expected)):.1e} at {outputs[0].shape}")
        for got, wanted in zip(outputs, expected, strict=True):
            assert_close(got, wanted)
        # The angle of the mean is the same in nearly every frame, so its sign changes the sound.
        ours, theirs = (spectrum[0, :, 0, 1] > 0 for spectrum in (outputs[2], expected[2]))
        assert np.mean(ours == theirs) > 0.99
