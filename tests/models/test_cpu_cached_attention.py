"""The CPU's kernel for attention with a KV cache, on each instruction set, against the definition in NumPy."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest
from checking import Setting, assert_close, serialized
from graphs import Graph

import keelrt

INPUTS = ("qkv", "", "", "past_k", "past_v", "last", "total", "cos", "sin", "", "", "sinks", "", "", "q_norm", "k_norm")


@dataclasses.dataclass
class Case:
    """`after` holds each sample's number of tokens once the step is done."""

    new: int
    after: list[int]
    shared: int = 2
    group: int = 3
    depth: int = 64
    pairs: int = 0
    interleaved: bool = False
    window: int = -1
    softcap: float = 0.0
    causal: bool = True
    extras: tuple[str, ...] = ()
    dtype: type = np.float32

    def before(self, sample):
        return 0 if max(self.after) == self.new else self.after[sample] - self.new

    def feed(self):
        """The unused rows of the cache hold NaN."""
        rng, batch, capacity = np.random.default_rng(0), len(self.after), max(self.after) + 5
        shapes = dict.fromkeys(("past_k", "past_v"), (batch, self.shared, capacity, self.depth))
        shapes["qkv"] = (batch, self.new, self.shared * (self.group + 2) * self.depth)
        shapes |= {name: self.shared * self.group if name == "sinks" else self.depth for name in self.extras}
        feed = {name: rng.normal(size=shape) for name, shape in shapes.items()}
        if self.pairs:
            angles = rng.uniform(0, 7, (capacity, self.pairs))
            feed |= {"cos": np.cos(angles), "sin": np.sin(angles)}
        for sample in range(batch):
            feed["past_k"][sample, :, self.before(sample) :] = feed["past_v"][sample, :, self.before(sample) :] = np.nan
        lengths = {"last": np.int32(self.after) - 1, "total": np.array(max(self.after), np.int32)}
        return {name: value.astype(self.dtype) for name, value in feed.items()} | lengths

    def load(self, feed, isa):
        g, options = Graph(), Setting("cpu").options()
        for name, value in feed.items():
            # As the model builder does, it leaves a cache's depth open.
            g.input(name, [*value.shape[:2], "past", "depth"] if "past" in name else value.shape, value.dtype)
        outputs = g.GroupQueryAttention(
            *(name if name in feed else "" for name in INPUTS),
            outputs=3,
            domain="com.microsoft",
            num_heads=self.shared * self.group,
            kv_num_heads=self.shared,
            do_rotary=int(self.pairs > 0),
            rotary_interleaved=int(self.interleaved),
            local_window_size=self.window,
            softcap=self.softcap,
            causal=int(self.causal),
        )
        options.cpu_isa = isa
        try:
            return keelrt.InferenceSession(serialized(g.model(*outputs)), options)
        except keelrt.DeviceUnavailable as error:
            pytest.skip(str(error))

    def prepared(self, feed, x, norm, positions):
        if norm in feed:
            x = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6) * feed[norm]
        if self.pairs:
            first = np.arange(self.pairs) * (2 if self.interleaved else 1)
            second = first + (1 if self.interleaved else self.pairs)
            a, b, cos, sin = x[..., first], x[..., second], feed["cos"][positions], feed["sin"][positions]
            x[..., first], x[..., second] = a * cos - b * sin, a * sin + b * cos
        return x

    def expected(self, feed):
        """The result, and the caches with their unused rows as they were."""
        heads, mixed, caches = self.shared * self.group, [], [feed["past_k"].copy(), feed["past_v"].copy()]
        for sample, length in enumerate(self.after):
            positions = self.before(sample) + np.arange(self.new)
            qkv = np.float64(feed["qkv"][sample]).reshape(self.new, -1, self.depth).swapaxes(0, 1)
            q, k, v = np.split(qkv, [heads, heads + self.shared])
            caches[0][sample][:, positions] = self.prepared(feed, k, "k_norm", positions)
            caches[1][sample][:, positions] = v
            k, v = (np.float64(cache[sample, :, :length]).repeat(self.group, 0) for cache in caches)
            scores = self.prepared(feed, q, "q_norm", positions) @ k.swapaxes(1, 2) / self.depth**0.5
            weights = np.exp(self.softcap * np.tanh(scores / self.softcap) if self.softcap else scores)
            age = np.minimum(positions, length - 1)[:, None] - np.arange(length)
            weights *= ((age >= 0) | (not self.causal)) & ((age < self.window) | (self.window < 0))
            sinks = np.exp(np.float64(feed["sinks"]))[:, None, None] if "sinks" in feed else 0
            y = weights / (weights.sum(-1, keepdims=True) + sinks) @ v
            mixed.append(y.swapaxes(0, 1).reshape(self.new, -1))
        return [np.array(mixed, self.dtype), *caches]


def run_in_place(session, feed):
    feed, binding = {name: value.copy() for name, value in feed.items()}, session.io_binding()
    values = {name: keelrt.OrtValue.ortvalue_from_numpy(value) for name, value in feed.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    mixed, keys, cached_values = (output.name for output in session.get_outputs())
    binding.bind_output(mixed)
    binding.bind_ortvalue_output(keys, values["past_k"])
    binding.bind_ortvalue_output(cached_values, values["past_v"])
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def widened(arrays):
    return [each.astype(np.float32) for each in arrays]


EVERYTHING = {"softcap": 2.0, "extras": ("sinks", "q_norm", "k_norm")}
CASES = {
    "first token": Case(1, [1], pairs=32),
    "split keys": Case(1, [1500], shared=1, group=7, pairs=32),
    "ragged step": Case(1, [700, 1, 66], depth=80, pairs=20, interleaved=True, window=301, **EVERYTHING),
    "a few tokens": Case(4, [300], depth=7, pairs=3, window=3),
    "deep heads": Case(2, [260], group=1, depth=256, pairs=128, interleaved=True),
    "many heads in a group": Case(1, [600], shared=1, group=25, depth=24),
    "padded prompt": Case(300, [300, 41], pairs=32),
    "prompt in a window": Case(400, [400], shared=1, group=2, depth=40, pairs=9, window=70, **EVERYTHING),
    "chunk with split keys": Case(30, [900], shared=1, group=1, depth=100),
    "bidirectional prompt": Case(270, [270, 3], group=1, depth=16, causal=False),
    "step in halves": Case(1, [500, 90], depth=36, pairs=18, dtype=np.float16, **EVERYTHING),
    "prompt in halves": Case(280, [280], shared=1, pairs=16, dtype=np.float16),
    "bfloat16": Case(3, [150], depth=20, pairs=10, dtype=ml_dtypes.bfloat16, **EVERYTHING),
}


@pytest.mark.parametrize("isa", ["baseline", "avx2", "avx512"])
@pytest.mark.parametrize("name", CASES)
def test_in_place_and_apart(name, isa):
    case = CASES[name]
    feed, limit = case.feed(), max(1e-5, float(ml_dtypes.finfo(case.dtype).eps))
    session, wanted = case.load(feed, isa), widened(case.expected(feed))
    assert_close(widened(run_in_place(session, feed)), wanted, limit)
    assert_close(widened(session.run(None, feed)), [np.nan_to_num(each) for each in wanted], limit)
    assert "cached attention" in [step.kernel for step in session.profile(feed)]


@pytest.mark.parametrize("part", [-65, -1], ids=["key", "value"])
def test_a_nan_reaches_only_the_tokens_that_see_it(part):
    case = Case(90, [90], shared=1, window=20)
    feed = case.feed()
    wanted = case.expected(feed)[0]
    feed["qkv"][0, 50, part] = np.nan
    mixed = case.load(feed, "").run(None, feed)[0]
    sees_it = np.isin(np.arange(90), range(50, 70))
    np.testing.assert_array_equal(np.isnan(mixed[0]).any(1), sees_it)
    assert_close(mixed[0, ~sees_it], wanted[0, ~sees_it], 1e-5)


@pytest.mark.parametrize("last", [-2, 14, 2**31 - 1])
def test_a_length_outside_the_cache_is_an_error(last):
    case = Case(1, [9], pairs=32)
    feed = case.feed()
    session = case.load(feed, "")
    with pytest.raises(keelrt.InvalidArgument, match="seqlens_k is out of range"):
        run_in_place(session, feed | {"last": np.int32([last])})
    assert_close(run_in_place(session, feed), case.expected(feed), 1e-5)
