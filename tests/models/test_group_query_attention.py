"""GroupQueryAttention's caches, padding, positions and norms, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from checking import assert_close, load_oracle
from graphs import Graph, codes, normal

import keelrt

HEADS, SHARED, DEPTH = 4, 2, 32
REQUIRED = ("q", "k", "v", "past_k", "past_v", "last", "total")
OPTIONAL = ("cos", "sin", "ids", "bias", "sinks", "k_scale", "v_scale", "q_norm", "k_norm", "lengths")
ROTARY = {"cos": np.cos(normal(16, DEPTH // 2)), "sin": np.sin(normal(16, DEPTH // 2))}


def step(new, capacity, after, total=None):
    """`after` holds each sample's number of tokens once the step is done."""
    batch = len(after)
    return {
        "q": normal(batch, new, HEADS * DEPTH),
        **{name: normal(batch, new, SHARED * DEPTH, seed=seed) for seed, name in enumerate("kv")},
        **{f"past_{name}": normal(batch, SHARED, capacity, DEPTH, seed=seed) for seed, name in enumerate("kv")},
        "last": np.int32(after) - 1,
        "total": np.array(total or max(after), np.int32),
    }


def model(feed, outputs=3, **attributes):
    g = Graph()
    varying = {"q": 1, "k": 1, "v": 1, "past_k": 2, "past_v": 2}
    for name, value in feed.items():
        shape = [f"{name}_length" if axis == varying.get(name) else size for axis, size in enumerate(value.shape)]
        g.input(name, shape, value.dtype)
    attributes |= {"num_heads": HEADS, "kv_num_heads": SHARED, "do_rotary": int("cos" in feed)}
    inputs = [name if name in feed else "" for name in REQUIRED + OPTIONAL]
    while not inputs[-1]:  # Older releases of ONNX Runtime know fewer inputs.
        inputs.pop()
    return g.model(*g.GroupQueryAttention(*inputs, outputs=outputs, domain="com.microsoft", **attributes))


def results(device, feed, **attributes):
    graph = model(feed, **attributes)
    return device.load(graph).run(None, feed), load_oracle(graph).run(None, feed)


NO_KEYS = dict.fromkeys("kv", normal(1, 0, SHARED * DEPTH))
IDS = {"ids": np.int64([[5, 1, 9], [2, 3, 7]]), **ROTARY}
FORMS = {
    "padded prompt": (step(4, 0, [4, 2]) | ROTARY, {}),
    "ragged step": (step(1, 5, [6, 3]) | ROTARY, {}),
    "roomy buffer": (step(3, 10, [7]), {}),
    "bidirectional prompt": (step(4, 0, [4, 2]), {"causal": 0}),
    "bidirectional step": (step(3, 4, [7]), {"causal": 0, "qk_output": 1, "outputs": 4}),
    "another layer's cache": (step(3, 7, [7]) | NO_KEYS | ROTARY, {}),
    "positions of a prompt": (step(3, 0, [3, 3]) | IDS, {}),
    "positions of a step": (step(3, 4, [7]) | IDS | {"ids": IDS["ids"][:1]}, {}),
    "scores": (
        step(3, 4, [7]) | {"bias": normal(1, HEADS, 3, 7)},
        {"qk_output": 1, "outputs": 4, "softcap": 2.0, "local_window_size": 3},
    ),
}


@pytest.mark.filterwarnings("ignore::keelrt.Notice")
@pytest.mark.parametrize("form", FORMS)
def test_form(device, form):
    feed, attributes = FORMS[form]
    device.check(model(feed, **attributes), [feed])


def test_padded_chunks(device):
    lengths = np.int32([2, 3, 0])
    (y, *caches), (wanted, *wanted_caches) = results(device, step(3, 9, [5, 3, 4], 9) | ROTARY | {"lengths": lengths})
    is_real = np.arange(3) < lengths[:, None]
    assert_close([y[is_real], *caches], [wanted[is_real], *wanted_caches])


def quantised(feed, bits, form):
    dtype, shape = np.int8 if bits == 8 else np.uint8, (1, SHARED, 1, DEPTH) if form == "PER_CHANNEL" else (1,)
    for seed, name in enumerate("kv"):
        feed[f"past_{name}"] = codes(dtype, *feed[f"past_{name}"].shape[:3], DEPTH * bits // 8)
        feed[f"{name}_scale"] = (1 + abs(normal(*shape, seed=seed))) / 2 ** (bits - 1)
    return {"kv_cache_bit_width": bits, "k_quant_type": form, "v_quant_type": form}


@pytest.mark.parametrize("form", ["PER_TENSOR", "PER_CHANNEL"])
@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_cache(device, bits, form):
    feed = step(3, 4, [7])
    attributes = quantised(feed, bits, form)
    assert_close(*results(device, feed, **attributes))


def test_float8_cache(device):
    """ONNX Runtime has it only on a GPU, so it is compared with a plain cache of the same numbers."""
    plain, feed = step(3, 4, [7]), step(3, 4, [7])
    attributes = quantised(feed, 8, "PER_TENSOR")
    for name in "kv":
        scale = feed[f"{name}_scale"]
        feed[f"past_{name}"] = plain[f"past_{name}"].astype(ml_dtypes.float8_e4m3fn)
        plain[f"past_{name}"] = feed[f"past_{name}"].astype(np.float32) * scale
        plain[name] = (plain[name] / scale).astype(ml_dtypes.float8_e4m3fn).astype(np.float32) * scale
    y, keys, _ = device.load(model(feed, **attributes)).run(None, feed)
    wanted = load_oracle(model(plain)).run(None, plain)
    assert_close([y, keys.astype(np.float32) * feed["k_scale"]], wanted[:2])


@pytest.mark.parametrize(("new", "after"), [(1, [2, 6, 9]), (8, [8]), (4, [11])])
@pytest.mark.parametrize("capacity", [3, 5])
def test_window_sized_cache(device, capacity, new, after):
    feed = step(new, capacity, after) | ROTARY | {"bias": normal(1, HEADS, new, max(after))}
    (y, *caches), (wanted, *wanted_caches) = results(device, feed, sliding_window_cache=1, local_window_size=3)
    assert_close(y, wanted)
    for sample, resident in enumerate(after):
        while resident > capacity:
            resident -= capacity - 2
        assert_close(*([cache[sample, :, :resident] for cache in each] for each in (caches, wanted_caches)))


def test_norms_come_before_the_rotation(device):
    """ONNX Runtime has them only on a GPU, so it is given queries and keys that are already normalised."""
    plain = step(3, 4, [7]) | ROTARY
    feed = plain | {"q_norm": normal(DEPTH), "k_norm": normal(DEPTH, seed=1)}
    for name, epsilon in [("q", 0.25), ("k", 2)]:
        heads = plain[name].reshape(-1, DEPTH)
        heads = heads / np.sqrt(np.mean(heads**2, 1, keepdims=True) + epsilon) * feed[f"{name}_norm"]
        plain[name] = heads.reshape(plain[name].shape)
    got = device.load(model(feed, qk_norm_epsilon=0.25, k_norm_epsilon=2.0)).run(None, feed)
    assert_close(got, load_oracle(model(plain)).run(None, plain))


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        (step(3, 2, [7]), "out of range"),
        (step(3, 9, [5], 9) | {"lengths": np.int32([4])}, "out of range"),
        (step(3, 4, [7]) | dict.fromkeys("kv", normal(1, 2, SHARED * DEPTH)), "2 new keys for 3 queries"),
    ],
)
def test_lengths_that_do_not_fit_are_errors(device, feed, message):
    with pytest.raises(keelrt.InvalidArgument, match=message):
        device.load(model(feed)).run(None, feed)
