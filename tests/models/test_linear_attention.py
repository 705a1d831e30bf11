"""The kernels of linear attention and of its convolution, and their states in one buffer."""

import numpy as np
import pytest
from checking import LIMITS, Setting, assert_close, load_oracle
from graphs import Graph, normal

import keelrt

MICROSOFT = {"domain": "com.microsoft"}
STREAM = 2  # cudaStreamPerThread


class Recurrence:
    def __init__(self, heads, depth, columns, by_element=False, has_keys_last=False, real=np.float32):
        """The heads are those of the queries, the keys and the values."""
        self.real, self.has_keys_last = real, has_keys_last
        self.shapes = {
            name: (count, size) for name, count, size in zip("qkv", heads, (depth, depth, columns), strict=True)
        }
        self.shapes |= {"decay": (heads[2], depth)[: 1 + by_element], "rate": (heads[2],)}
        self.state = (heads[2], columns, depth) if has_keys_last else (heads[2], depth, columns)
        g = Graph(21)
        terms = [g.input(name, ["batch", "tokens", *shape], real) for name, shape in self.shapes.items()]
        past = g.input("past", ["batch", *self.state], np.float32 if has_keys_last else real)
        if has_keys_last:
            y, present = g.GatedDeltaNet(*terms[:3], "", *terms[3:], past, outputs=2, **MICROSOFT)
        else:
            terms = [
                g.Reshape(each, [0, 0, int(np.prod(shape))])
                for each, shape in zip(terms, self.shapes.values(), strict=True)
            ]
            counts = {"q_num_heads": heads[0], "kv_num_heads": heads[2], **MICROSOFT}
            y, present = g.LinearAttention(*terms[:3], past, *terms[3:], outputs=2, **counts)
        self.model = g.model(y, present)

    def feed(self, batch, tokens):
        feed = {name: normal(batch, tokens, *shape, seed=ord(name[0])) for name, shape in self.shapes.items()}
        feed["k"] /= np.linalg.norm(feed["k"], axis=-1, keepdims=True)
        feed |= {"decay": -abs(feed["decay"]) / 8, "rate": abs(np.tanh(feed["rate"]))}
        past = normal(batch, *self.state).astype(np.float32 if self.has_keys_last else self.real)
        return {name: x.astype(self.real) for name, x in feed.items()} | {"past": past}

    def wanted(self, q, k, v, decay, rate, past):
        (batch, tokens, heads, columns), depth = v.shape, q.shape[3]
        state = np.float64(past.swapaxes(2, 3) if self.has_keys_last else past)
        q, k = (np.float64(x.repeat(max(heads // x.shape[2], 1), 2)) for x in (q, k))
        y = np.zeros((batch, tokens, q.shape[2] * columns))
        for t in range(tokens):
            state = state * np.exp(np.float64(decay[:, t])).reshape(batch, heads, -1, 1)
            state += k[:, t, ..., None] * rate[:, t, :, None, None] * (v[:, t, :, None] - k[:, t, :, None] @ state)
            y[:, t] = (q[:, t].reshape(batch, heads, -1, depth) @ state).reshape(batch, -1) / depth**0.5
        return (y.reshape(v.shape), state.swapaxes(2, 3)) if self.has_keys_last else (y, state)


@pytest.mark.parametrize("real", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("heads", "depth", "columns", "by_element", "has_keys_last"),
    [
        ((1, 1, 2), 128, 72, False, False),
        ((6, 1, 2), 37, 65, True, False),
        ((1, 1, 2), 200, 70, True, True),
        ((2, 2, 2), 64, 5, False, True),
        ((1, 1, 1), 260, 3, False, False),
    ],
    ids=str,
)
def test_recurrence(device, heads, depth, columns, by_element, has_keys_last, real):
    layer = Recurrence(heads, depth, columns, by_element, has_keys_last, real)
    session = device.load(layer.model)
    for feed in (layer.feed(2, 1), layer.feed(2, 45), layer.feed(1, 0)):
        for got, wanted in zip(session.run(None, feed), layer.wanted(**feed), strict=True):
            assert_close(np.float64(got), wanted, 1e-5 if real is np.float32 else 1e-3)


def convolution(real=np.float32, channels_last=False, taps=4, dilation=1):
    g, channels, history = Graph(21), 150, (taps - 1) * dilation
    x = g.input("x", ["batch", "tokens", channels], real)
    state = (history, channels) if channels_last else (channels, history)
    operands = [real(np.float16(normal(*shape))) for shape in [(channels, 1, taps), (channels,)]]
    attributes = {"activation": "silu", "dilation": dilation, "channels_last": int(channels_last), **MICROSOFT}
    turned = (lambda x: x) if channels_last else (lambda x: g.Transpose(x, perm=[0, 2, 1]))
    y, present = g.CausalConvWithState(
        turned(x), *operands, g.input("past", ["batch", *state], real), outputs=2, **attributes
    )
    return g.model(turned(y), present), lambda batch, tokens: {
        "x": real(normal(batch, tokens, channels)),
        "past": real(normal(batch, *state, seed=1)),
    }


@pytest.mark.parametrize("form", [{}, {"channels_last": True}, {"taps": 3, "dilation": 3}, {"taps": 1}], ids=str)
def test_convolution(device, form):
    model, feed = convolution(**form)
    device.check(model, [feed(2, 1), feed(3, 2), feed(2, 19)])


def test_convolution_in_float16(device):
    (model, feed), (wide, _) = convolution(np.float16), convolution()
    wanted = load_oracle(wide).run(None, {name: np.float32(x) for name, x in feed(2, 9).items()})
    for got, each in zip(device.load(model).run(None, feed(2, 9)), wanted, strict=True):
        assert_close(np.float32(got), each, LIMITS["fp16"])


def stateful_layer(name):
    layer = Recurrence((1, 1, 2), 16, 72, has_keys_last=name == "keys last")
    return convolution() if name == "convolution" else (layer.model, layer.feed)


@pytest.mark.parametrize("name", ["keys first", "keys last", "convolution"])
def test_a_state_in_one_buffer(device, name):
    model, feed_of = stateful_layer(name)
    session, past = device.load(model), feed_of(2, 1)["past"]
    state = keelrt.OrtValue.ortvalue_from_numpy(past.copy(), device.device)
    for tokens in (9, 1, 1, 1, 2):
        feed, binding = feed_of(2, tokens), session.io_binding()
        y, past = session.run(None, feed | {"past": past})
        for each, value in feed.items():
            binding.bind_cpu_input(each, value)
        binding.bind_ortvalue_input("past", state)
        binding.bind_output(model.graph.output[0].name)
        binding.bind_ortvalue_output(model.graph.output[1].name, state)
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(binding.get_outputs()[0].numpy(), y)
        np.testing.assert_array_equal(state.numpy(), past)


def with_lookup(model):
    g = Graph(21)
    g.numbers = iter(range(1000, 2000))
    lookup = g.model(g.Gather(normal(5), g.input("index", ["indices"], np.int64))).graph
    for part in ("node", "input", "output", "initializer"):
        getattr(model.graph, part).extend(getattr(lookup, part))
    return model


@pytest.mark.parametrize("name", ["keys first", "convolution"])
def test_a_run_that_fails_leaves_the_state(device, name):
    model, feed_of = stateful_layer(name)
    session, feed = device.load(with_lookup(model)), feed_of(1, 1)
    state, binding = keelrt.OrtValue.ortvalue_from_numpy(feed["past"].copy(), device.device), session.io_binding()
    for each, value in (feed | {"index": np.array([5])}).items():
        binding.bind_cpu_input(each, value)
    binding.bind_ortvalue_input("past", state)
    binding.bind_ortvalue_output(model.graph.output[1].name, state)
    binding.bind_output(model.graph.output[2].name)
    with pytest.raises(keelrt.InvalidArgument, match="out of range"):
        session.run_with_iobinding(binding)
    np.testing.assert_array_equal(state.numpy(), feed["past"])


@pytest.mark.gpu
def test_a_queued_run_needs_no_second_state():
    """Not even where an index might be bad. A copy of the state would not fit the limit."""
    layer, options = Recurrence((1, 1, 8), 128, 128), Setting("cuda").options()
    feed = layer.feed(4, 1)
    options.gpu_memory_limit = feed["past"].nbytes // 2
    session = keelrt.InferenceSession(with_lookup(layer.model).SerializeToString(), options)
    inputs = {
        name: keelrt.OrtValue.ortvalue_from_numpy(x, "cuda") for name, x in (feed | {"index": np.array([1])}).items()
    }
    session.enqueue({layer.model.graph.output[1].name: inputs["past"]}, inputs, STREAM)
    session.wait(STREAM)
    assert_close(np.float64(inputs["past"].numpy()), layer.wanted(**feed)[1])


@pytest.mark.parametrize("name", ["keys first", "keys last", "convolution"])
def test_the_kernels_agree_with_their_definition(device, name):
    model, feed = stateful_layer(name)
    assert device.load(model).verify(feed(2, 7)).verdict == "agrees"


@pytest.mark.parametrize("name", ["keys first", "keys last", "convolution"])
def test_rows_are_proved_independent(name):
    facts = Setting("cpu").load(stateful_layer(name)[0]).batching()
    assert facts.rows_are_independent, facts.why_not_independent


@pytest.mark.parametrize("name", ["keys first", "keys last", "convolution"])
def test_a_gpu_takes_one_launch(steps, name):
    assert steps(stateful_layer(name)[0], ("cuda", "fp32")) in (["linear_attention"], ["causal_conv +silu"])
