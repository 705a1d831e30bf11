"""Steps of a decoder's attention against ONNX Runtime, in each type, with the cache copied and updated in place."""

import dataclasses
import functools
import os
import random

import ml_dtypes
import numpy as np
import onnx
import pytest
from checking import LIMITS, Setting, assert_close, load_oracle
from graphs import Graph, normal
from test_state import Buffer

import keelrt

TABLE_ROWS = 1200
TYPES = {"fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}
OUTPUTS = ("y", "present_k", "present_v")


@dataclasses.dataclass
class Layer:
    heads: int = 8
    kv_heads: int = 2
    depth: int = 64
    pairs: int = 32
    is_packed: bool = True
    has_positions: bool = False
    has_norms: bool = False
    has_sinks: bool = False
    attributes: dict = dataclasses.field(default_factory=dict)
    bias_heads: int = 0

    def model(self, dtype):
        """Of its inputs and outputs only the caches have the type."""
        g, kind = Graph(21), onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        widths = np.array([self.heads, self.kv_heads, self.kv_heads]) * self.depth
        qkv = g.Cast(g.input("qkv", ["batch", "new", int(widths.sum())]), to=kind)
        inputs = [qkv, "", ""] if self.is_packed else g.Split(qkv, widths, axis=2, outputs=3)
        inputs += [g.input(f"past_{name}", ["batch", self.kv_heads, "past", self.depth], dtype) for name in "kv"]
        mask = g.input("mask", ["batch", "total"], np.int32)
        # The kernel just ahead computes it, so one that starts early first sees the last run's.
        last = g.Sub(g.input("lengths", ["batch"], np.int32), np.int32(1))
        inputs += [last, g.Cast(g.Gather(g.Shape(mask), 1), to=onnx.TensorProto.INT32)]
        angles = 3 * normal(TABLE_ROWS, self.pairs)
        inputs += [each(angles).astype(dtype) if self.pairs else "" for each in (np.cos, np.sin)]
        inputs += [g.input("ids", ["batch", "new"], np.int64) if self.has_positions else ""]
        bias_shape = ["batch", self.bias_heads, "new", "total"]
        inputs += [g.Cast(g.input("bias", bias_shape), to=kind) if self.bias_heads else ""]
        inputs += [normal(self.heads).astype(dtype) if self.has_sinks else ""]
        if self.has_norms:
            inputs += ["", "", *(self.norm(which).astype(dtype) for which in range(2))]
        counts = {"num_heads": self.heads, "kv_num_heads": self.kv_heads, "do_rotary": int(self.pairs > 0)}
        y, *presents = g.GroupQueryAttention(*inputs, outputs=3, domain="com.microsoft", **counts, **self.attributes)
        outputs = [g.Cast(y, to=onnx.TensorProto.FLOAT), *presents]
        for name, value in zip(OUTPUTS, outputs, strict=True):
            g.nodes.append(onnx.helper.make_node("Identity", [value], [name]))
        return g.model(*OUTPUTS)

    def norm(self, which):
        return 1 + normal(self.depth, seed=which) / 4

    def feed(self, new, capacity, lengths, total=None):
        """`lengths` holds each sample's number of tokens once the step is done."""
        batch, total = len(lengths), total or max(lengths)
        feed = {
            "qkv": normal(batch, new, (self.heads + 2 * self.kv_heads) * self.depth),
            "mask": np.ones((batch, total), np.int32),
            "lengths": np.int32(lengths),
        }
        for seed, name in enumerate(["past_k", "past_v"]):
            feed[name] = normal(batch, self.kv_heads, capacity, self.depth, seed=seed)
            for sample, length in enumerate(lengths):
                feed[name][sample, :, 0 if new == total else max(length - new, 0) :] = np.nan
        if self.bias_heads:
            feed["bias"] = normal(batch, self.bias_heads, new, total)
            feed["bias"][..., 1::3] = -np.inf
        if self.has_positions:
            feed["ids"] = np.random.default_rng(new).integers(0, TABLE_ROWS // 2, (batch, new))
        return feed

    def expected(self, feed):
        """ONNX Runtime has norms only on a GPU, so it is given queries and keys that are already normalised."""
        heads = feed["qkv"].reshape(*feed["qkv"].shape[:2], -1, self.depth).copy()
        for which, part in enumerate(np.split(heads, [self.heads, self.heads + self.kv_heads], axis=2)[:2]):
            if self.has_norms:
                part *= self.norm(which) / np.sqrt(np.mean(part**2, 3, keepdims=True) + 1e-6)
        feed = (
            feed
            | {name: np.nan_to_num(feed[name]) for name in ("past_k", "past_v")}
            | {"qkv": heads.reshape(feed["qkv"].shape)}
        )
        return load_oracle(dataclasses.replace(self, has_norms=False).model(np.float32)).run(None, feed)


class Steps:
    """Runs a layer through buffers that begin as NaN."""

    def __init__(self, setting, layer, precision="fp32"):
        self.dtype, self.limit = TYPES[precision], LIMITS[precision]
        self.layer, self.session = layer, setting.load(layer.model(self.dtype))
        self.buffer = functools.cache(lambda name, size: Buffer(self.session, size, on_device=True))

    def run(self, feed, in_place):
        binding, buffers = self.session.io_binding(), {}
        kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        for name in feed.keys() - {"past_k", "past_v"}:
            binding.bind_cpu_input(name, feed[name])
        binding.bind_output("y")
        shape = list(feed["past_k"].shape)
        present = np.empty([*shape[:2], max(shape[2], feed["mask"].shape[1]), shape[3]], self.dtype)
        for name in "kv":
            past = self.buffer(f"past_{name}", present.nbytes)
            past.write(feed[f"past_{name}"].astype(self.dtype))
            to = buffers[name] = past if in_place else self.buffer(name, present.nbytes)
            binding.bind_input(f"past_{name}", past.place, 0, kind, shape, past.value.data_ptr())
            binding.bind_output(f"present_{name}", to.place, 0, kind, present.shape, to.value.data_ptr())
        self.session.run_with_iobinding(binding)
        return binding.get_outputs()[0].numpy(), *(buffers[name].read(present).astype(np.float32) for name in "kv")

    def check(self, new, capacity, lengths, total=None):
        feed = self.layer.feed(new, capacity, lengths, total)
        wanted, *wanted_caches = self.layer.expected(feed)
        is_prompt, rows = new == feed["mask"].shape[1], wanted_caches[0].shape[2]
        for in_place in [False, True][: 1 + (rows == capacity)]:
            what = f"{self.layer} with {new} of {lengths} in {capacity}, {in_place=}"
            y, *caches = self.run(feed, in_place)
            assert np.isfinite(y).all(), what
            for sample, length in enumerate(lengths):
                assert_close(y[sample, :length], wanted[sample, :length], self.limit, what=what)
                written = new if is_prompt else length
                for cache, wanted_cache in zip(caches, wanted_caches, strict=True):
                    assert_close(cache[sample, :, :written], wanted_cache[sample, :, :written], self.limit, what=what)
                    assert in_place or not cache[sample, :, written:].any(), what


LAYERS = {
    "llama": Layer(),
    "qwen": Layer(4, 2, 128, 64, is_packed=False, has_norms=True),
    "gemma": Layer(2, 1, 256, 128, has_norms=True, attributes={"local_window_size": 70, "softcap": 3.0}),
    "phi": Layer(3, 1, 96, 24, attributes={"scale": 0.2}),
    "gpt-oss": Layer(8, 1, has_sinks=True, attributes={"local_window_size": 20}),
    "glm": Layer(20, 2, 32, 8, has_positions=True, attributes={"rotary_interleaved": 1, "smooth_softmax": 1}),
    "one bias": Layer(bias_heads=1),
    "a bias for each head": Layer(6, 6, 32, 16, bias_heads=6, attributes={"local_window_size": 90}),
    "one key-value head": Layer(23, 1, 128, 64),
    "no rotation": Layer(3, 3, 24, 0, is_packed=False),
}


@pytest.mark.parametrize("name", LAYERS)
def test_prompts_and_tokens(every_tier, name):
    steps = Steps(every_tier, LAYERS[name], every_tier.precision)
    steps.check(1, 0, [1])
    steps.check(7, 9, [7, 3])
    steps.check(150, 0, [150, 81])
    steps.check(1, 40, [41])
    steps.check(1, 700, [650, 2, 129])
    steps.check(3, 300, [211], total=300)
    steps.check(70, 400, [333])


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_half_types(tier, precision):
    steps = Steps(tier, LAYERS["qwen"], precision)
    steps.check(40, 64, [40, 9])
    steps.check(1, 1100, [1050, 17])


def test_a_cache_that_grows(setting):
    """Its launches are resized, across lengths at which the tactic changes."""
    steps = Steps(setting, Layer(), setting.precision)
    for length in [*range(60, 68), *range(253, 259), 62]:
        steps.check(1, length - 1, [length])


def test_one_recording_serves_every_length(setting):
    steps = Steps(setting, Layer(attributes={"local_window_size": 100}), setting.precision)
    for lengths in ([3, 200], [200, 3], [1, 130], [77, 77], [256, 17], [17, 256]):
        steps.check(1, 256, lengths, total=256)


@pytest.mark.parametrize("seed", range(12))
def test_random_layers(setting, seed):
    chance = random.Random(seed)
    kv_heads, depth = chance.randint(1, 3), 16 * chance.randint(1, 10)
    attributes = {"local_window_size": chance.choice([-1, 1, 17, 100]), "softcap": chance.choice([0.0, 2.0])}
    attributes["rotary_interleaved"] = chance.randint(0, 1)
    flags = [chance.random() < 0.5 for _ in range(4)]
    pairs = 8 * chance.randint(1, depth // 16)
    layer = Layer(kv_heads * chance.randint(1, 9), kv_heads, depth, pairs, *flags, attributes)
    steps = Steps(setting, layer, setting.precision)
    for new in (1, chance.randint(2, 16), chance.randint(17, 80)):
        lengths = [new + chance.randint(1, 300) for _ in range(3 if new == 1 else 1)]
        steps.check(new, max(lengths) + chance.choice([-new, 0, 50]), lengths)


def test_a_token_does_not_see_a_later_nan(every_tier):
    if every_tier.device == "cuda" and os.environ.get("KEELRT_SIMULATE_GPU") == "1":
        pytest.skip("the simulated GPU multiplies by every value that any query sees")
    steps = Steps(every_tier, Layer(), every_tier.precision)
    for new in (2, 40):
        feed = steps.layer.feed(new, 60, [50])
        wanted = steps.layer.expected(feed)[0]
        feed["qkv"][0, -1] = np.nan
        y = steps.run(feed, in_place=True)[0]
        assert np.isnan(y[0, -1]).all()
        assert_close(y[0, :-1], wanted[0, :-1], steps.limit)


@pytest.mark.parametrize("depth", [64, 144])
def test_a_window_hides_an_earlier_nan(every_tier, depth):
    """With a softcap and sinks. The sample beside it has another length, and sees nothing of it."""
    layer = Layer(4, 2, depth, has_sinks=True, attributes={"local_window_size": 20, "softcap": 3.0})
    steps = Steps(every_tier, layer, every_tier.precision)
    for new, lengths in [(1, [90, 40]), (3, [90]), (40, [90])]:
        feed = layer.feed(new, 100, lengths)
        wanted = layer.expected(feed)[0]
        first_seen = lengths[0] - new - 19
        for value in (np.nan, np.inf):
            feed["past_k"][0, :, :first_seen] = feed["past_v"][0, :, :first_seen] = value
            assert_close(steps.run(feed, in_place=True)[0], wanted, steps.limit, what=f"{new} beside {value}")
        feed["past_k"][0, :, first_seen] = wanted[0, 0] = np.nan
        y = steps.run(feed, in_place=True)[0]
        assert_close(y, wanted, steps.limit, what=f"{new} of which one sees a NaN")


@pytest.mark.parametrize("new", [1, 20])
def test_lengths_and_positions_that_do_not_fit(device, new):
    steps = Steps(device, Layer(has_positions=True))
    feed = steps.layer.feed(new, 30, [25, 25], total=30)
    for length in (31, new - 1, 2**31 - 1, 1 - 2**31):
        with pytest.raises(keelrt.InvalidArgument, match=r"GroupQueryAttention.*out of range"):
            steps.run(feed | {"lengths": np.int32([25, length])}, in_place=True)
    for position in (TABLE_ROWS, -1, 2**40):
        with pytest.raises(keelrt.InvalidArgument, match=r"GroupQueryAttention.*out of range"):
            steps.run(feed | {"ids": np.full((2, new), position)}, in_place=True)
    steps.check(new, 30, [30])


def test_a_step_without_tokens_keeps_the_cache(device):
    steps = Steps(device, Layer())
    feed = steps.layer.feed(0, 9, [5])
    for in_place in (False, True):
        y, *caches = steps.run(feed, in_place)
        assert y.shape == (1, 0, 512)
        assert_close([cache[:, :, :5] for cache in caches], [feed[f"past_{name}"][:, :, :5] for name in "kv"])


def test_a_layer_without_heads_is_refused(device):
    with pytest.raises(keelrt.InvalidModel, match="num_heads is 0"):
        device.load(Layer(heads=0).model(np.float32))


def test_the_host_reads_a_fed_total_length_once(tmp_path):
    g = Graph()
    x, past = g.input("x", [1, 1, 48]), g.input("past", [1, 1, 8, 16])
    lengths = g.input("last", [1], np.int32), g.input("total", [], np.int32)
    settings = {"num_heads": 1, "kv_num_heads": 1, "domain": "com.microsoft", "outputs": 3}
    layers = [g.GroupQueryAttention(g.Mul(x, i + 2.0), "", "", past, past, *lengths, **settings)[0] for i in range(3)]
    onnx.save(g.model(*layers), path := tmp_path / "model.onnx")
    text = keelrt.dump(path, "import", Setting("cpu").options())
    assert (text.count("read s"), text.count("cached_attention")) == (1, 3)


@pytest.mark.parametrize("depth", [32, 256])
@pytest.mark.parametrize("queries", [1, 75])
def test_the_standard_operator_with_a_past(every_tier, queries, depth):
    g = Graph(23)
    q, k, v = (g.input(name, ["batch", heads, "new", depth]) for name, heads in zip("qkv", (6, 2, 2), strict=True))
    pasts = [g.input(f"past_{name}", ["batch", 2, "past", depth]) for name in "kv"]
    model = g.model(*g.Attention(q, k, v, "", *pasts, is_causal=1, softcap=4.0, outputs=3))
    feed = {
        name: normal(2, heads, queries, depth, seed=ord(name)) for name, heads in zip("qkv", (6, 2, 2), strict=True)
    }
    every_tier.check(model, [feed | {f"past_{name}": normal(2, 2, 290, depth, seed=ord(name)) for name in "kv"}])
