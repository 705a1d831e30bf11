"""Whole sequences through each form of KV cache, with one buffer as its past and its present."""

import dataclasses
import os

import ml_dtypes
import numpy as np
import onnx
import pytest
from checking import LIMITS, Setting, assert_close, load_oracle
from graphs import Graph, normal
from numpy.testing import assert_array_equal
from test_cached_attention import TYPES
from test_state import Buffer

import keelrt

MICROSOFT = {"domain": "com.microsoft"}
STORED = {"int8": np.int8, "int4": np.uint8, "float8": ml_dtypes.float8_e4m3fn}
POISON = 0xFF  # as NaN in every floating-point type
TABLE_ROWS, PAIRS = 2000, 16


def element_type(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def finished(g, y, **caches):
    for name, value in {"y": g.Cast(y, to=onnx.TensorProto.FLOAT), **caches}.items():
        g.nodes.append(onnx.helper.make_node("Identity", [value], [name]))
    return g.model("y", *caches)


def draw(random, *shape):
    """Numbers that every type holds exactly."""
    return random.normal(size=shape).astype(ml_dtypes.bfloat16).astype(np.float16).astype(np.float32)


def poisoned(shape, dtype):
    return np.full((*shape[:-1], shape[-1] * np.dtype(dtype).itemsize), POISON, np.uint8).view(dtype)


def has_kernels(setting):
    """The simulated GPU evaluates a composite's body, slowly, and writes all of its results."""
    return setting.device == "cpu" or os.environ.get("KEELRT_SIMULATE_GPU") != "1"


class InPlace:
    """Runs a model whose output `present_X` has the buffer of its input `past_X`."""

    def __init__(self, setting, model):
        self.session, self.buffers = setting.load(model), {}
        self.has_kernels = has_kernels(setting)

    def run(self, feed, caches):
        """`caches` is updated even if the run fails."""
        binding = self.session.io_binding()
        for name, value in feed.items():
            binding.bind_cpu_input(name, value)
        binding.bind_output("y")
        for name, cache in caches.items():
            if (name, cache.nbytes) not in self.buffers:
                self.buffers[name, cache.nbytes] = Buffer(self.session, cache.nbytes, on_device=True)
            buffer = self.buffers[name, cache.nbytes]
            buffer.write(cache)
            place = buffer.place, 0, element_type(cache.dtype), cache.shape, buffer.value.data_ptr()
            binding.bind_input(f"past_{name}", *place)
            binding.bind_output(f"present_{name}", *place)
        try:
            self.session.run_with_iobinding(binding)
        finally:
            caches |= {name: self.buffers[name, cache.nbytes].read(cache) for name, cache in caches.items()}
        return binding.get_outputs()[0].numpy()


@dataclasses.dataclass
class Grouped:
    """A GroupQueryAttention node. Its rotation is by quarter turns, so that each new row has one right code."""

    capacity: int = 330
    window: int = 0  # of a window-sized cache
    coding: str = ""
    per_channel: bool = False
    has_lengths: bool = False
    has_bias: bool = False
    heads: int = 6
    kv_heads: int = 2
    depth: int = 64

    def scale(self, name):
        shape = (1, self.kv_heads, 1, self.depth) if self.per_channel else (1,)
        return (1 + abs(normal(*shape, seed=ord(name)))) / {"int8": 100, "int4": 6, "float8": 300}[self.coding]

    def turns(self):
        quarters = np.random.default_rng(0).integers(4, size=(TABLE_ROWS, PAIRS))
        return np.float32([1, 0, -1, 0])[quarters], np.float32([0, 1, 0, -1])[quarters]

    def cache_type(self, dtype):
        return STORED.get(self.coding, dtype), self.depth // (2 if self.coding == "int4" else 1)

    def node(self, g, dtype, suffix=""):
        stored, row = self.cache_type(dtype)
        pasts = [
            g.input(f"past_{name}{suffix}", ["batch", self.kv_heads, f"rows{self.capacity}", row], stored)
            for name in "kv"
        ]
        inputs = [*(g.Cast(name, to=element_type(dtype)) for name in "qkv"), *pasts, "last", "total"]
        inputs += [*(table.astype(dtype) for table in self.turns()), ""]
        inputs += [g.Cast("bias", to=element_type(dtype)) if self.has_bias else "", ""]
        inputs += [self.scale(name) if self.coding else "" for name in "kv"]
        inputs += ["", "", "lengths"] if self.has_lengths else []
        attributes = {"num_heads": self.heads, "kv_num_heads": self.kv_heads, "do_rotary": 1}
        if self.window:
            attributes |= {"sliding_window_cache": 1, "local_window_size": self.window}
        if self.coding:
            attributes |= dict.fromkeys(
                ["k_quant_type", "v_quant_type"], ["PER_TENSOR", "PER_CHANNEL"][self.per_channel]
            )
            attributes["kv_cache_bit_width"] = 4 if self.coding == "int4" else 8
        return g.GroupQueryAttention(*inputs, outputs=3, **attributes, **MICROSOFT)

    def graph(self):
        g = Graph(21)
        for name in "qkv":
            g.input(name, ["batch", "new", (self.heads if name == "q" else self.kv_heads) * self.depth])
        for name in ["last", "lengths"][: 1 + self.has_lengths]:
            g.input(name, ["batch"], np.int32)
        g.input("total", [], np.int32)
        if self.has_bias:
            g.input("bias", ["batch", self.heads, "new", "width"])
        return g

    def model(self, dtype):
        y, keys, values = self.node(g := self.graph(), dtype)
        return finished(g, y, present_k=keys, present_v=values)

    def feed(self, new, before, counts):
        after, random = np.add(before, counts), np.random.default_rng([new, *before])
        total = max(new, *after)
        feed = {"last": np.int32(after - 1), "total": np.array(total, np.int32)}
        for name in "qkv":
            feed[name] = draw(random, len(after), new, (self.heads if name == "q" else self.kv_heads) * self.depth)
        if self.has_lengths:
            feed["lengths"] = np.int32(counts)
        if self.has_bias:
            feed["bias"] = draw(random, len(after), self.heads, new, total)
            feed["bias"][..., 1::3] = -np.inf
        return feed

    def resident(self, length):
        while self.window and length > self.capacity:
            length -= self.capacity - self.window + 1
        return length


class History:
    """The definition, for one sample: every key and value so far, as [head, position, depth]."""

    def __init__(self, form):
        self.form, self.length = form, 0
        self.rows = {name: np.zeros((form.kv_heads, 0, form.depth), np.float32) for name in "kv"}

    def heads_of(self, name, x):
        x = x.reshape(len(x), x.shape[1] // self.form.depth, self.form.depth).transpose(1, 0, 2)
        if name == "v":
            return x
        cosines, sines = (table[self.length : self.length + x.shape[1]] for table in self.form.turns())
        a, b, rest = np.split(x, [PAIRS, 2 * PAIRS], axis=2)
        return np.concatenate([a * cosines - b * sines, a * sines + b * cosines, rest], axis=2)

    def codes(self, name):
        if not self.form.coding:
            return self.rows[name]
        x = self.rows[name] / self.form.scale(name)[0]
        if self.form.coding == "float8":
            return x.clip(-448, 448).astype(STORED["float8"]).astype(np.float32)
        return x.round().clip(*{"int8": (-128, 127), "int4": (-8, 7)}[self.form.coding])

    def stored(self, name, dtype):
        codes = self.codes(name)[:, self.length - self.form.resident(self.length) :]
        if self.form.coding == "int4":
            codes = codes[..., ::2] + 8 + 16 * (codes[..., 1::2] + 8)
        return codes.astype(self.form.cache_type(dtype)[0])

    def step(self, q, k, v, bias):
        form, q = self.form, self.heads_of("q", q)
        for name, x in zip("kv", (k, v), strict=True):
            self.rows[name] = np.concatenate([self.rows[name], self.heads_of(name, x)], axis=1)
        self.length += q.shape[1]
        keys, values = (
            (self.codes(name) * (form.scale(name)[0] if form.coding else 1)).repeat(form.heads // form.kv_heads, 0)
            for name in "kv"
        )
        behind = np.arange(self.length - q.shape[1], self.length)[:, None] - np.arange(self.length)
        scores = q @ keys.transpose(0, 2, 1) / np.sqrt(form.depth) + (bias[..., : self.length] if form.has_bias else 0)
        weights = np.exp(np.where((behind >= 0) & (behind < (form.window or np.inf)), scores, -np.inf))
        y = weights / weights.sum(2, keepdims=True) @ values
        return np.float32(y.transpose(1, 0, 2).reshape(q.shape[1], form.heads * form.depth))


def run_sequence(setting, form, script, precision):
    """Each step of the script is its number of tokens, and how many of them are real in each sample."""
    if not has_kernels(setting):
        if setting.tier or precision != "fp32":
            pytest.skip("one setting is enough for the bodies")
        form, script = dataclasses.replace(form, capacity=min(form.capacity, 45)), script[:2]
    dtype, batch = TYPES[precision], len(script[0][1])
    model = InPlace(setting, form.model(dtype))
    # ONNX Runtime has float8 caches only on a GPU, and rotates only heads that are a multiple of 16.
    has_oracle = setting.device == "cpu" and form.coding != "float8" and form.depth % 16 == 0
    oracle = load_oracle(form.model(np.float32)) if has_oracle else None
    histories, (_, row) = [History(form) for _ in range(batch)], form.cache_type(dtype)

    def caches_of(dtype, tail):
        caches = {name: tail((batch, form.kv_heads, form.capacity, row), form.cache_type(dtype)[0]) for name in "kv"}
        for name, cache in caches.items():
            for sample, history in enumerate(histories):
                cache[sample, :, : form.resident(history.length)] = history.stored(name, dtype)
        return caches

    for new, counts in script:
        feed = form.feed(new, [history.length for history in histories], counts)
        what, caches = f"{form} with {counts} of {new}, up to {feed['last']}", caches_of(dtype, poisoned)
        results = [model.session.run(None, feed | {f"past_{name}": caches[name] for name in "kv"})]
        results.append([model.run(feed, caches), *caches.values()])
        # It refuses to pad the prompt of a window-sized cache without query lengths.
        if oracle and (form.has_lengths or not form.window or min(counts) == new):
            results.append(
                oracle.run(None, feed | {f"past_{k}": v for k, v in caches_of(np.float32, np.zeros).items()})
            )
        for sample, (history, count) in enumerate(zip(histories, counts, strict=True)):
            bias = feed["bias"][sample, :, :count] if form.has_bias else None
            wanted = history.step(*(feed[name][sample, :count] for name in "qkv"), bias)
            for y, *presents in results:
                assert_close(y[sample, :count], wanted, LIMITS[precision], what=what)
                for name, present in zip("kv", presents, strict=True):
                    rows = present[sample, :, : form.resident(history.length)]
                    assert_array_equal(np.float32(rows), np.float32(history.stored(name, dtype)), what)
            if (
                model.has_kernels
                and max(new, form.resident(history.length), form.resident(history.length - count)) < form.capacity
            ):
                assert (caches["k"][sample, :, -1:].view(np.uint8) == POISON).all(), f"a copy of {what}"


TOKENS = [(1, [1, 1, 1])] * 3
PADDED = [(40, [40, 3, 21]), *TOKENS]
CHUNKS = [(5, [5]), (1, [1]), (150, [150]), (3, [3]), (16, [16]), (17, [17]), (1, [1]), (120, [120]), (1, [1])]
RAGGED = [(20, [20, 1, 7]), (4, [0, 4, 2]), (1, [1, 0, 1]), (70, [33, 70, 0]), (16, [16, 5, 9]), *TOKENS]
FORMS = {
    "a window": Grouped(22, 22, heads=4, kv_heads=1, depth=256),
    "a window with slack": Grouped(41, 39, has_bias=True, heads=16),
    "a window of codes": Grouped(70, 20, "int8", True, has_lengths=True, depth=128),
    "int8": Grouped(coding="int8", depth=80),
    "int8 channels": Grouped(coding="int8", per_channel=True, depth=256, heads=2, kv_heads=1),
    "int4": Grouped(coding="int4", depth=128, has_bias=True),
    "int4 channels": Grouped(coding="int4", per_channel=True, depth=96),
    "float8": Grouped(coding="float8", heads=20),
    "float8 channels": Grouped(coding="float8", per_channel=True, has_lengths=True, depth=48),
    "query lengths": Grouped(has_lengths=True, has_bias=True),
}


@pytest.mark.parametrize("name", FORMS)
def test_group_query_attention(every_tier, name):
    for script in [RAGGED] if FORMS[name].has_lengths else [PADDED, CHUNKS]:
        run_sequence(every_tier, FORMS[name], script, every_tier.precision)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("name", ["a window of codes", "float8 channels"])
def test_half_types(tier, name, precision):
    run_sequence(tier, FORMS[name], RAGGED, precision)


@dataclasses.dataclass(frozen=True)
class OnInstructionSet(Setting):
    isa: str = ""

    def options(self):
        options = super().options()
        options.cpu_isa = self.isa
        return options

    def load(self, model):
        try:
            return super().load(model)
        except keelrt.DeviceUnavailable as error:
            pytest.skip(str(error))


@pytest.mark.parametrize("isa", ["baseline", "avx2", "avx512"])
@pytest.mark.parametrize("coding", STORED)
def test_codes_that_end_within_a_vector(coding, isa):
    form = Grouped(50, coding=coding, per_channel=True, has_bias=True, depth=38)
    run_sequence(OnInstructionSet("cpu", isa=isa), form, PADDED[:2], "fp32")


def test_a_window_of_many_rows(device):
    if not has_kernels(device):
        pytest.skip("it is for a kernel's loop")
    run_sequence(device, Grouped(600, 600, heads=1, kv_heads=1, depth=32), [(590, [590]), *CHUNKS[:6]], "fp32")


@pytest.mark.parametrize("new", [1, 20])
@pytest.mark.parametrize("form", [Grouped(30, coding="int4"), Grouped(30, has_lengths=True)], ids=["codes", "lengths"])
@pytest.mark.parametrize("total", [30, 31], ids=["a fixed mask", "a growing one"])
def test_a_full_cache_leaves_an_earlier_window_as_it_was(device, form, new, total):
    """Evicting again would lose a row, so the step that follows the error must find the window unmoved."""
    g, windows = form.graph(), [dataclasses.replace(form, capacity=8, window=8)] * 2
    layers = [each.node(g, np.float32, str(i)) for i, each in enumerate([*windows, form])]
    presents = {f"present_{name}{i}": layer[1 + j] for i, layer in enumerate(layers) for j, name in enumerate("kv")}
    model = InPlace(device, finished(g, g.Sum(*(layer[0] for layer in layers)), **presents))
    (stored, row), random = form.cache_type(np.float32), np.random.default_rng(0)
    shapes = {f"{name}{i}": (1, form.kv_heads, rows, row) for i, rows in enumerate([8, 8, 30]) for name in "kv"}
    caches = {name: (3 * abs(draw(random, *shape))).astype(stored) for name, shape in shapes.items()}
    before = dict(caches)
    with pytest.raises(keelrt.InvalidArgument, match="the cache is full"):
        model.run(form.feed(new, [31 - new], [new]) | {"total": np.array(total, np.int32)}, caches)
    for name in caches:
        assert_array_equal(caches[name], before[name])
    feed = form.feed(new, [30 - new], [new])
    wanted = model.session.run(None, feed | {f"past_{name}": cache for name, cache in before.items()})
    assert_close([model.run(feed, caches), *caches.values()], wanted)


def test_evictions_are_one_step_at_the_end(tmp_path):
    form = Grouped(8, 8)
    layers = [form.node(g := form.graph(), np.float32, "0")]
    layers += [form.node(g, np.float32, str(i)) for i in range(1, 40)]
    onnx.save(g.model(*(output for layer in layers for output in layer)), path := tmp_path / "model.onnx")
    text = keelrt.dump(path, "plan", Setting("cpu").options())
    assert text.count("cache_eviction") == 2  # of 64 caches and of 16
    assert text.rindex("cached_attention") < text.index("cache_eviction")


HEADS, DEPTH, BEAMS, ROWS = 3, 32, 3, 6
WIDTH = HEADS * DEPTH


def multi_head(operator, dtype, has_buffer, extras):
    """Without a buffer it has the form that ONNX Runtime runs on a CPU."""
    g, kind, is_stacked = Graph(21), element_type(dtype), not operator.endswith("MultiHeadAttention")
    x, random = g.Cast(g.input("x", ["rows", "new", 3 * WIDTH]), to=kind), np.random.default_rng(0)
    mask = g.input("mask", ["rows", "total"], np.int32) if "mask" in extras else ""
    bias = g.Cast(g.input("bias", [1, HEADS, "new", "total"]), to=kind) if "bias" in extras else ""
    shapes = {"kv": [2, "rows"]} if is_stacked else {"k": ["rows"], "v": ["rows"]}
    pasts = [g.input(f"past_{name}", [*shape, HEADS, "past", DEPTH], dtype) for name, shape in shapes.items()]
    used = [g.input("used", [1], np.int32)] if has_buffer else []
    beams = [g.input("beams", ["inputs", "beams", "most"], np.int32)] if has_buffer and "beams" in extras else []
    attributes = {"num_heads": HEADS, "outputs": 1 + len(pasts), **MICROSOFT}
    offsets = draw(random, 3 * WIDTH).astype(dtype)
    if has_buffer and operator != "MultiHeadAttention":
        attributes["past_present_share_buffer"] = 1
    if is_stacked:
        inputs = [x, np.eye(3 * WIDTH, dtype=dtype)[::-1], offsets, mask, *pasts, bias, *used]
    else:
        inputs = [*g.Split(x, axis=2, num_outputs=3, outputs=3), offsets, mask, bias, *pasts, *used, *beams]
    if not has_buffer or not operator.startswith("Decoder"):
        operator, attributes["unidirectional"] = "Attention" if is_stacked else "MultiHeadAttention", 1
    elif is_stacked:
        inputs += [np.int32([BEAMS]), *beams]
    else:
        inputs = [x, "", "", mask, bias, *pasts, *used, np.int32([BEAMS]), *(beams or [""]), offsets]
    y, *presents = getattr(g, operator)(*inputs, **attributes)
    return finished(g, y, **{f"present_{name}": value for name, value in zip(shapes, presents, strict=True)})


def with_keys_in_pieces(cache, back=False):
    """DecoderMaskedSelfAttention's order."""
    piece, rows = 16 // cache.itemsize, cache.shape[3]
    keys = cache[0].reshape(ROWS, HEADS, *((-1, rows) if back else (rows, -1)), piece)
    return np.stack([keys.swapaxes(2, 3).reshape(cache[0].shape), cache[1]])


@pytest.mark.parametrize(
    ("operator", "extras"),
    [
        ("MultiHeadAttention", ""),
        ("MultiHeadAttention", "mask bias beams"),
        ("DecoderMaskedMultiHeadAttention", "beams"),
        ("Attention", "mask"),
        ("DecoderMaskedSelfAttention", "mask beams"),
    ],
)
def test_multi_head_attention(every_tier, operator, extras):
    if not has_kernels(every_tier) and (every_tier.tier or every_tier.precision != "fp32"):
        pytest.skip("one setting is enough for the bodies")
    dtype, limit, random = TYPES[every_tier.precision], every_tier.limit, np.random.default_rng(1)
    model = InPlace(every_tier, multi_head(operator, dtype, True, extras))
    oracle = load_oracle(multi_head(operator, np.float32, False, extras))
    capacity, in_pieces = 200, operator == "DecoderMaskedSelfAttention"
    shapes = {"k": (ROWS,), "v": (ROWS,)} if operator.endswith("MultiHeadAttention") else {"kv": (2, ROWS)}
    full = {name: draw(random, *shape, HEADS, capacity, DEPTH) for name, shape in shapes.items()}

    def step(used, new, **wrong):
        feed = {"x": draw(random, ROWS, new, 3 * WIDTH)}
        if "mask" in extras:  # padded on the left
            feed["mask"] = np.int32(np.arange(used + new) >= np.arange(ROWS)[:, None] * used // ROWS)
        if "bias" in extras:
            feed["bias"] = draw(random, 1, HEADS, new, used + new)
        own, sources = {"used": np.int32([used])}, np.arange(ROWS)[:, None]
        if "beams" in extras:
            own["beams"] = np.int32(random.integers(BEAMS, size=(ROWS // BEAMS, BEAMS, capacity)))
            own["beams"][..., : used // 2], own["beams"][..., used:] = 1, -7
            sources = sources // BEAMS * BEAMS + own["beams"].reshape(ROWS, -1)[:, :used]
        pasts = {name: cache[..., :used, :] for name, cache in full.items()}
        caches = {name: poisoned(cache.shape, dtype) for name, cache in full.items()}
        for name, cache in caches.items():
            cache[..., :used, :] = pasts[name]
            caches[name] = with_keys_in_pieces(cache) if in_pieces else cache
        y = model.run(feed | own | wrong, caches)
        chosen = np.broadcast_to(sources[:, None, :, None], next(iter(pasts.values())).shape)
        wanted, *presents = oracle.run(
            None, feed | {f"past_{k}": np.take_along_axis(v, chosen, -4) for k, v in pasts.items()}
        )
        assert_close(y, wanted, limit, what=f"{new} after {used}")
        for (name, cache), present in zip(caches.items(), presents, strict=True):
            rows = np.float32(with_keys_in_pieces(cache, back=True) if in_pieces else cache)
            assert_array_equal(rows[..., :used, :], pasts[name])
            assert_close(rows[..., used : used + new, :], present[..., used:, :], limit)
            assert np.isnan(rows[..., used + new :, :]).all()

    several = [] if operator.startswith("Decoder") else [(0, 30), (150, 5), (70, 40)]
    for used, new in [(0, 1), (30, 1), (31, 1), *several]:
        step(used, new)
    with pytest.raises(keelrt.InvalidArgument, match=r"not fit (the|a) cache"):
        step(capacity, 1)
    for used, new in [(9, 1), *several[2:]] if "beams" in extras else []:
        with pytest.raises(keelrt.InvalidArgument, match="out of range"):
            step(used, new, beams=np.full((ROWS // BEAMS, BEAMS, capacity), BEAMS, np.int32))
    step(capacity - 1, 1)


def test_a_bias_hides_values_that_are_not_finite(every_tier):
    form = Grouped(has_bias=True)
    model, dtype = InPlace(every_tier, form.model(TYPES[every_tier.precision])), TYPES[every_tier.precision]
    for new in (1, 40):
        feed = form.feed(new, [99], [new])
        caches = {name: normal(1, form.kv_heads, form.capacity, form.depth).astype(dtype) for name in "kv"}
        wanted = model.run(feed, dict(caches))
        caches["k"][:, :, 1:99:3], caches["v"][:, :, 1:99:3] = np.nan, np.inf
        assert_close(model.run(feed, caches), wanted, every_tier.limit)


@pytest.mark.parametrize("name", ["a window with slack", "int4 channels", "float8 channels"])
def test_kernels_agree_with_their_bodies(device, name):
    form = dataclasses.replace(FORMS[name], capacity=45)
    (stored, row), random = form.cache_type(np.float32), np.random.default_rng(0)
    pasts = {f"past_{k}": abs(3 * draw(random, 1, form.kv_heads, 45, row)).astype(stored) for k in "kv"}
    result = device.load(form.model(np.float32)).verify(form.feed(3, [44 if form.window else 25], [3]) | pasts)
    assert result.agrees, result.summary
