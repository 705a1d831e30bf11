"""Kokoro, cut where it cannot be compared."""

import onnx
from onnx import helper
from sources import made, published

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
