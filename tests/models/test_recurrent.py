"""RNN, GRU, LSTM and Scan against ONNX Runtime: as kernels, unrolled and as loops."""

import re

import numpy as np
import pytest
from checking import Setting, assert_close, load_oracle
from graphs import Graph, codes, normal

import keelrt

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
WIDTH, HIDDEN = 5, 8
VARIANTS = [
    ("RNN", {}),
    ("RNN", {"activations": ["Relu"]}),
    ("GRU", {}),
    ("GRU", {"linear_before_reset": 1}),
    ("LSTM", {}),
    ("LSTM", {"input_forget": 1, "clip": 0.7}),
    (
        "LSTM",
        {
            "activations": ["HardSigmoid", "LeakyRelu", "Softsign"],
            "activation_alpha": [0.3, 0.1],
            "activation_beta": [0.4],
        },
    ),
]


CELLS = [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})]


def network(kind, attributes, direction="bidirectional", hidden=HIDDEN, steps=None, optional=True, dtype=np.float32):
    """With all of the optional inputs, or none."""
    count, gates = 1 + (direction == "bidirectional"), GATES[kind] * hidden
    attributes = {name: value * count if isinstance(value, list) else value for name, value in attributes.items()}
    g = Graph()

    def weights(*shape, scale=0.3):
        return g.weights(count, *shape, scale=scale).astype(dtype)

    def axes(outer):
        return ["batch", outer] if attributes.get("layout") else [outer, "batch"]

    operands = [g.input("x", [*axes(steps), WIDTH], dtype), weights(gates, WIDTH)]
    operands.append(weights(gates, hidden, scale=0.85 / np.sqrt(hidden)))
    if optional:
        state = g.input("state", [*axes(count), hidden], dtype)
        operands += [weights(2 * gates), g.input("lengths", ["batch"], np.int32), state]
        operands += [g.Neg(state), weights(3 * hidden)] if kind == "LSTM" else []
    outputs = getattr(g, kind)(
        *operands, outputs=2 + (kind == "LSTM"), hidden_size=hidden, direction=direction, **attributes
    )
    return g.model(*outputs)


def feed_of(lengths, hidden=HIDDEN, directions=2):
    return {
        "x": normal(max(lengths), len(lengths), WIDTH),
        "state": normal(directions, len(lengths), hidden),
        "lengths": np.int32(lengths),
    }


@pytest.mark.parametrize("steps", [2, None])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("kind", "attributes"), VARIANTS)
def test_network(setting, kind, attributes, direction, steps):
    feeds = [
        feed_of(lengths, directions=1 + (direction == "bidirectional"))
        for lengths in ([[2, 1, 2], [2]] if steps else [[7, 3, 1], [1], [9, 9]])
    ]
    setting.check(network(kind, attributes, direction, steps=steps), feeds)


# On a GPU these take one block, a cluster, and a launch for each round.
@pytest.mark.parametrize("hidden", [1, 67, 130, 403])
@pytest.mark.parametrize(("kind", "attributes"), CELLS)
def test_sizes_that_kernels_divide_unevenly(tier, kind, attributes, hidden):
    feeds = [feed_of(lengths, hidden) for lengths in ([6], [5, 2, 4, 5, 1], [3, 1, 2] * 13)]
    session = tier.check(network(kind, attributes, hidden=hidden), feeds)
    first = session.run(None, feeds[1])
    assert all(map(np.array_equal, first, session.run(None, feeds[1])))


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("kind", "attributes"), CELLS)
def test_many_rows_of_a_wide_layer(kind, attributes, precision):
    Setting("cuda", precision).check(network(kind, attributes, hidden=523), [feed_of([3, 1, 2] * 70, 523)])


@pytest.mark.parametrize(("kind", "attributes"), CELLS)
def test_without_optional_inputs(setting, kind, attributes):
    model = network(kind, attributes, hidden=32, optional=False)
    setting.check(model, [{"x": normal(steps, batch, WIDTH)} for steps, batch in [(40, 3), (1, 1)]])


@pytest.mark.parametrize(("kind", "attributes"), [*CELLS, VARIANTS[1]])
def test_batch_first_and_half_types(device, kind, attributes):
    """ONNX Runtime runs neither, so it gets the plain form."""
    feed = feed_of([7, 3, 1])
    sequence, *states = load_oracle(network(kind, attributes)).run(None, feed)
    swapped = {name: x if x.ndim == 1 else x.swapaxes(0, 1).astype(np.float16) for name, x in feed.items()}
    got = device.load(network(kind, attributes | {"layout": 1}, dtype=np.float16)).run(None, swapped)
    for own, wanted in zip(got, [np.moveaxis(sequence, 2, 0), *(x.swapaxes(0, 1) for x in states)], strict=True):
        assert_close(own, wanted.astype(np.float16), 3e-3)


def test_no_steps_leave_the_state(device):
    feed = feed_of([0, 0])
    sequence, hidden, memory = device.load(network("LSTM", {})).run(None, feed)
    assert sequence.shape == (0, 2, 2, HIDDEN)
    assert np.array_equal(hidden, feed["state"])
    assert np.array_equal(memory, -feed["state"])


def test_a_length_past_the_sequence_is_an_error(device):
    with pytest.raises(keelrt.InvalidArgument, match=r"LSTM.*out of range"):
        device.load(network("LSTM", {})).run(None, feed_of([2, 2]) | {"lengths": np.int32([2, 3])})


def test_state_in_one_buffer(device):
    g = Graph()
    weights = [g.weights(1, 4 * HIDDEN, depth, scale=0.3) for depth in (WIDTH, HIDDEN)]
    states = [g.input(name, [1, 2, HIDDEN]) for name in "hc"]
    _, *names = g.LSTM(g.input("x", [3, 2, WIDTH]), *weights, "", "", *states, outputs=3, hidden_size=HIDDEN)
    session, oracle = device.load(model := g.model(*names)), load_oracle(model)
    wanted = [normal(1, 2, HIDDEN, seed=seed) for seed in (1, 2)]
    h, c = map(session.to_device, wanted)
    for turn in range(4):
        x = normal(3, 2, WIDTH, seed=turn)
        session.run_into(dict(zip(names, (h, c), strict=True)), {"x": x, "h": h, "c": c})
        wanted = oracle.run(None, {"x": x, "h": wanted[0], "c": wanted[1]})
        assert_close(h.numpy(), wanted[0])
        assert_close(c.numpy(), wanted[1])


@pytest.mark.parametrize(("kind", "attributes"), CELLS)
def test_a_layer_is_one_step_with_the_work_of_its_loops(setting, kind, attributes):
    session, feed = setting.load(network(kind, attributes)), feed_of([9, 4, 9])
    work = [step.flops for step in session.profile(feed) if re.search("recurrent|rnn|gru|lstm", step.kernel)]
    assert work == [2 * (9 * 3 * 2) * GATES[kind] * HIDDEN * HIDDEN]
    assert session.verify(feed).verdict == "agrees"


def test_threads_share_the_columns_of_a_wide_layer():
    feed = feed_of([4], 700, directions=1)
    session = Setting("cpu").check(network("GRU", {}, "reverse", 700), [feed])
    assert any(step.kernel.endswith("by columns") for step in session.profile(feed))


def test_scan_along_other_axes_and_backwards(device):
    model = """g (float[3] start, float[3, n] x) => (float[3] total, float[3, n] sums) {
        total, sums = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                           scan_output_axes = [-1], scan_output_directions = [1],
                           body = b (float[3] a, float[3] e) => (float[3] next, float[3] each) {
            next = Add(a, e)  each = Mul(next, start) }>(start, x) }"""
    device.check(model, [{"start": normal(3), "x": normal(3, n)} for n in (6, 1, 11)])


@pytest.mark.parametrize(("hidden", "direction"), [(7, "bidirectional"), (64, "reverse"), (390, "forward")])
@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (np.uint8, 131)])
def test_quantised_lstm_multiplies_integers(hidden, direction, dtype, zero):
    count = 1 + (direction == "bidirectional")
    g = Graph()
    # Codes of 7 bits keep ONNX Runtime's sums from saturating without VNNI.
    w, r = ((codes(np.int8, count, depth, 4 * hidden) // 2 + np.int32(zero)).astype(dtype) for depth in (WIDTH, hidden))
    grid = [
        np.abs(g.weights(count, 4 * hidden, scale=0.02 / np.sqrt(hidden))),
        np.full((count, 4 * hidden), zero, dtype),
    ]
    state = g.input("state", [count, "batch", hidden])
    operands = [g.input("x", [None, "batch", WIDTH]), w, r, g.weights(count, 8 * hidden), "", state, g.Neg(state), ""]
    settings = {"hidden_size": hidden, "direction": direction, "domain": "com.microsoft", "outputs": 3}
    model = g.model(*g.DynamicQuantizeLSTM(*operands, *grid, *grid, **settings))
    feeds = [
        {"x": normal(steps, rows, WIDTH), "state": normal(count, rows, hidden)} for steps, rows in [(5, 1), (2, 3)]
    ]
    session = Setting("cpu").check(model, feeds)
    assert any(step.kernel.startswith("recurrent int8") for step in session.profile(feeds[1]))
    assert session.verify(feeds[1]).verdict == "agrees"
    feeds[0]["state"][0, 0, 3] = np.nan
    assert np.isnan(session.run(None, feeds[0])[1][0]).all()
