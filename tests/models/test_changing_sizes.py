"""A binding that follows changing sizes and addresses must give what a new one gives."""

import random

import numpy as np
import pytest
from checking import assert_close, load_oracle
from graphs import Graph, normal


def decoder(grows):
    """Few of its steps depend on the mask's width. With `grows`, so do a cache and what reads it."""
    g = Graph(18)
    mask, x = g.input("mask", ["b", "total"]), g.input("x", ["b", "n", 16])
    past = g.input("past", ["b", "past", 16])
    x = g.Add(x, g.Unsqueeze(g.ReduceMean(g.Softmax(g.CumSum(mask, 1)), [1]), [1]))
    outputs = []
    for _ in range(2 if grows else 12):
        x = g.Add(x, g.MatMul(x, g.weights(16, 16, scale=0.05)))
        x = g.LayerNormalization(x, g.weights(16, mean=1, scale=0.1))
        if grows:
            outputs.append(present := g.Concat(past, x, axis=1))
            x = g.Add(x, g.MatMul(g.Softmax(g.MatMul(x, g.Transpose(present, perm=[0, 2, 1]))), present))
        x = g.Add(x, g.Softmax(g.MatMul(x, g.weights(16, 16, scale=0.2))))
    return g.model(x, *outputs)


@pytest.mark.parametrize("grows", [False, True])
def test_sizes_that_creep_jump_and_return(setting, grows):
    model, chance = decoder(grows), random.Random(0)
    session, oracle = setting.load(model), load_oracle(model)
    held, history, sizes = [], [], (1, 1, 0)
    for turn in range(400):
        move = chance.random()
        if move < 0.05:
            sizes = (chance.choice([1, 3]), chance.choice([1, 5]), chance.choice([0, 7, 3000]))
        elif move < 0.15 and history:
            sizes = chance.choice(history[-chance.choice([3, 100]) :])
        elif move > 0.25:
            sizes = (*sizes[:2], sizes[2] + 1)
        history.append(sizes)
        b, n, past = sizes
        feed = {"mask": normal(b, past + n), "x": normal(b, n, 16, seed=turn), "past": normal(b, past * grows, 16)}
        # Holding some of the earlier tensors moves the addresses.
        on_device = {name: session.to_device(array) for name, array in feed.items()}
        outputs = session.run_on_device(None, on_device)
        held = [*held[-chance.randint(1, 6) :], (on_device, outputs)]
        for got, wanted in zip(outputs, oracle.run(None, feed), strict=True):
            assert_close(got.numpy(), wanted, setting.limit, what=f"run {turn}, at {sizes}")


def test_sizes_that_only_the_steps_after_a_bitcast_use(device):
    session = device.load("""<ir_version: 11, opset_import: ["" : 26]>
        g (float[3] x, float[n] y) => (int32[3] bits, float[n] z) {
            twice = Add(x, x)
            same = BitCast<to = 6>(twice)
            bits = Neg(same)
            z = Neg(y)
        }""")
    for length in (2, 5, 9):
        feed = {"x": normal(3), "y": normal(length)}
        assert_close(session.run(None, feed), [-(2 * feed["x"]).view(np.int32), -feed["y"]])
    assert session.verify(feed).verdict == "agrees"
