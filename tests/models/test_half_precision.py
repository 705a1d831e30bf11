"""Values that 16 bits cannot hold must stay float32 when products run in fp16 or bf16."""

import numpy as np
import pytest
from graphs import Graph, normal

LOWEST = float(np.finfo(np.float32).min)


@pytest.mark.parametrize("fill", [LOWEST, -1e9])
def test_rows_that_are_masked_entirely(setting, fill):
    g = Graph()
    x, hidden = g.input("x", [2, "n", 32]), g.input("hidden", ["n", "n"], bool)
    scores = g.Mul(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1])), 0.1)
    weights = g.Softmax(g.Where(hidden, fill, g.Add(scores, g.Cast(hidden, to=1))))
    padding = np.arange(9) > 5
    setting.check(g.model(g.MatMul(weights, x)), [{"x": normal(2, 9, 32), "hidden": padding | padding[:, None]}])


def test_rotary_angles_at_late_positions(every_setting):
    g = Graph()
    frequencies = np.float32(1e4 ** -(np.arange(32) / 32))[:, None]
    y = g.Cos(g.MatMul(frequencies, g.input("positions", [1, "n"])))
    positions = np.arange(2048, dtype=np.float32)[None]
    (got,) = every_setting.load(g.model(y)).run(None, {"positions": positions})
    np.testing.assert_allclose(got, np.cos(frequencies * positions), atol=1e-5)


def test_boxes_that_are_offset_by_class(every_setting):
    g = Graph()
    boxes = g.Abs(g.MatMul(g.input("x", [1, "n", 16]), np.eye(16, 4, dtype=np.float32)))
    apart = g.Add(boxes, g.Mul(g.input("classes", [1, "n", 1]), 7680.0))
    kept = g.NonMaxSuppression(apart, g.input("scores", [1, 1, "n"]), [300], [0.5])
    x = np.zeros((1, 160, 16), np.float32)
    x[0, :, :4] = [100, 100, 130, 130]
    x[0, 1::2, :4] += 1
    classes = np.float32(np.arange(160) // 2).reshape(1, -1, 1)
    every_setting.check(g.model(kept), [{"x": x, "classes": classes, "scores": normal(1, 1, 160)}])
