"""Text to speech: a piper voice, and Kokoro."""

import numpy as np
import onnx
from checking import assert_close, load_oracle
from feeds import FEEDS, generator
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


# Kokoro has two places that magnify rounding, so that ONNX Runtime's own optimisation levels give waveforms which
# differ by several percent. It takes the sine of a PHASE of thousands of radians, and then the angle of every bin of
# that signal's SPECTRUM, though most hold only rounding noise.
PHASE = "/decoder/decoder/generator/m_source/l_sin_gen/Resize_1_output_0"
SPECTRUM = "/decoder/decoder/generator/STFT_output_0"


def kokoro(cut):
    """Gives the waveform, the phase and the spectrum. With `cut`, what uses the last two gets inputs instead."""

    def write(path):
        model = onnx.load(published("kokoro"))
        for name, given, shape in [(PHASE, "phase", [1, 9, None]), (SPECTRUM, "spectrum", [1, None, 11, 2])]:
            model.graph.output.append(helper.make_empty_tensor_value_info(name))
            if cut:
                model.graph.input.append(helper.make_tensor_value_info(given, onnx.TensorProto.FLOAT, shape))
                for node in model.graph.node:
                    node.input[:] = [given if each == name else each for each in node.input]
        onnx.save(model, path)

    return made("kokoro_cut" if cut else "kokoro_tapped", write)


def with_cuts(feed, outputs):
    return feed | {"phase": outputs[1], "spectrum": outputs[2]}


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
