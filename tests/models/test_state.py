"""State: an output whose buffer starts at an input's. The results must be those of a run with separate buffers."""

import random

import numpy as np
import pytest
from checking import assert_close, load_oracle, serialized
from graphs import Graph, normal
from numpy.testing import assert_array_equal
from random_graphs import RandomGraph

import keelrt


class Buffer:
    """Memory on the host or on the session's device, of which tensors of any shape can be made."""

    def __init__(self, session, size, on_device):
        self.place = "cuda" if on_device and session.info.device != "cpu" else "cpu"
        self.value = keelrt.OrtValue.ortvalue_from_numpy(np.full(size, 0xFF, np.uint8), self.place)

    def write(self, array):
        held = self.value.numpy().copy()
        held[: array.nbytes] = np.frombuffer(array.tobytes(), np.uint8)
        self.value.update_inplace(held)

    def read(self, like):
        return self.value.numpy()[: like.nbytes].view(like.dtype).reshape(like.shape).copy()

    def bind(self, method, name, like, offset=0):
        method(name, self.place, 0, like.dtype, like.shape, self.value.data_ptr() + offset)


def check_sharing(session, feed, pairs, on_device, limit=2e-4, runs=3):
    """`pairs` has the input whose buffer each output takes. A GPU replays a recording in the third run."""
    names = [output.name for output in session.get_outputs()]
    wanted = dict(zip(names, session.run(None, feed), strict=True))
    size = max(array.nbytes for array in [*feed.values(), *wanted.values()]) + 1
    buffers = {name: Buffer(session, size, on_device) for name in [*feed, *(set(names) - set(pairs))]}
    binding = session.io_binding()
    for name in names:
        buffers[pairs.get(name, name)].bind(binding.bind_output, name, wanted[name])
    for run in range(runs):
        for name, array in feed.items():
            buffers[name].write(array)
            buffers[name].bind(binding.bind_input, name, array)
        session.run_with_iobinding(binding)
        for name in names:
            got = buffers[pairs.get(name, name)].read(wanted[name])
            assert_close(got, wanted[name], limit, what=f"{name} in run {run}, with {pairs}")


@pytest.mark.filterwarnings("ignore::keelrt.Notice")
@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_with_shared_buffers(device, seed):
    graph, chance = RandomGraph(seed), random.Random(seed)
    session = device.load(graph.model)
    for feed in graph.feeds:
        outputs = [output.name for output in session.get_outputs()]
        count = min(len(feed), len(outputs))
        pairs = dict(zip(chance.sample(outputs, count), chance.sample(list(feed), count), strict=True))
        check_sharing(session, feed, pairs, on_device=chance.random() < 0.8, limit=1e-12)


def random_updates(seed):
    """Every value has one shape, so that any may be an update of any other, and be read before or after it."""
    chance, g = random.Random(seed), Graph(18, seed)
    feed = {g.input(f"s{i}", ["n", 8]): normal(6, 8, seed=i) for i in range(3)}
    values = list(feed)
    feed[g.input("rows", [3, 1], np.int64)] = np.array([[4], [1], [chance.choice([0, 4])]])
    feed[g.input("flag", [], np.bool_)] = np.array(seed % 2 == 0)

    def branch(name):
        inner = Graph(18)
        inner.numbers = g.numbers
        return inner.model(getattr(inner, chance.choice(["Identity", "Neg"]))(name)).graph

    steps = [
        lambda x, y: g.ScatterND(x, "rows", g.Slice(y, [0], [3]), reduction=chance.choice(["add", "max"])),
        lambda x, y: g.ScatterND(x, [[2], [5]], g.Slice(y, [1], [3])),
        lambda x, y: g.ScatterND(x, [[3]], np.ones((1, 8), np.float32), reduction=chance.choice(["none", "add"])),
        lambda x, y: g.MatMul(x, g.weights(8, 8, scale=0.3)),
        lambda x, y: g.Softmax(g.Add(x, y)),
        lambda x, y: g.Slice(x, [-1], [-100], [0], [-1]),
        lambda x, y: g.Identity(x),
        lambda x, y: g.If("flag", then_branch=branch(x), else_branch=branch(y)),
    ]
    for _ in range(chance.randint(3, 6)):
        values.append(chance.choice(steps)(chance.choice(values), chance.choice(values)))
    outputs = chance.sample(values[3:], 3)
    return g.model(*outputs), feed, outputs


@pytest.mark.parametrize("seed", range(40))
def test_random_updates_with_every_pairing(device, seed):
    model, feed, outputs = random_updates(seed)
    session = device.load(model)
    for shift in range(3):
        pairs = {name: f"s{(i + shift) % 3}" for i, name in enumerate(outputs)}
        check_sharing(session, feed, pairs, on_device=True, limit=1e-12)


MODELS = {
    "swap": "g (float[n, 4] a, float[n, 4] b) => (float[n, 4] x, float[n, 4] y) { x = Identity(b) y = Identity(a) }",
    "kept": "g (float[n, 4] a, float[n, 4] b) => (float[n, 4] x, float[n, 4] y) { x = Identity(a) y = Add(a, b) }",
    "grows and shrinks": """g (float[n, 4] a, float[n, 4] b) => (float[n, 8] x, float[n] y) <int64[1] one = {1}> {
        x = Concat<axis = 1>(b, a)
        y = ReduceSum<keepdims = 0>(b, one)
    }""",
    "further plan": """g (float[n, 4] a, float[m, 4] b) => (float[n, 4] x, float[n, 4] y) {
        x = Add(a, b)
        y = Mul(a, b)
    }""",
    "pieces": """g (float[n, 4] a, float[n, 4] b) => (float[n, 4] x, float[n, 4] y) {
        most = ReduceMax<keepdims = 0>(b)
        large = Greater(most, most)
        axis = Cast<to = 7>(large)
        x = CumSum(b, axis)
        y = Identity(a)
    }""",
    "branch": """g (float[n, 4] a, float[n, 4] b) => (float[n, 4] x, float[n, 4] y) {
        least = ReduceMin<keepdims = 0>(a)
        most = ReduceMax<keepdims = 0>(a)
        varies = Less(least, most)
        x, y = If(varies) <then_branch = t () => (float[n, 4] p, float[n, 4] q) { p = Softmax(b) q = Softmax(a) },
                           else_branch = e () => (float[n, 4] r, float[n, 4] s) { r = Neg(a) s = Neg(b) }>
    }""",
}


@pytest.mark.filterwarnings("ignore::keelrt.Notice")
@pytest.mark.parametrize("on_device", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_each_way_to_run(device, name, on_device):
    session = device.load(MODELS[name])
    feed = {"a": normal(5, 4), "b": normal(1 if name == "further plan" else 5, 4, seed=1)}
    for pairs in [{"x": "a", "y": "b"}, {"x": "b", "y": "a"}, {"x": "a"}]:
        check_sharing(session, feed, pairs, on_device, limit=1e-12)


COUNTER = """g (float[4, 2] total, int64[2, 1] rows, int64[1] index) => (float[4, 2] new, float[1] found)
    <float[2, 2] ones = {1, 1, 1, 1}, float[2] table = {5, 6}> { BODY }"""
UPDATES = {
    "scatter": "found = Gather(table, index) more = Mul(ones, found)"
    ' new = ScatterND<reduction = "add">(total, rows, more)',
    "scatter first": 'new = ScatterND<reduction = "add">(total, rows, ones) sum = ReduceSum(new) t = Mul(table, sum)'
    " flat = Squeeze(t) found = Gather(flat, index)",
    "replace": "found = Gather(table, index) more = Mul(ones, found) new = ScatterND(total, rows, more)",
    "map": "found = Gather(table, index) new = Add(total, found)",
}


@pytest.mark.parametrize("on_device", [True, False])
@pytest.mark.parametrize("update", UPDATES)
def test_a_failed_run_leaves_the_state_as_it_was(device, update, on_device):
    model = COUNTER.replace("BODY", UPDATES[update])
    session, oracle = device.load(model), load_oracle(model)
    wanted = np.arange(8, dtype=np.float32).reshape(4, 2)
    state = session.to_device(wanted) if on_device else wanted.copy()
    good = {"rows": np.array([[3], [1]]), "index": np.array([1])}
    for _ in range(3):
        found = np.zeros(1, np.float32)
        with pytest.raises(keelrt.InvalidArgument, match="out of range"):
            session.run_into({"new": state, "found": found}, good | {"total": state, "index": np.array([2])})
        with pytest.raises(keelrt.InvalidArgument, match="its buffer is"):
            session.run_into({"new": state, "found": np.zeros(2, np.float32)}, good | {"total": state})
        session.profile(good | {"total": state})
        assert session.verify(good | {"total": state}).verdict == "agrees"
        session.run_into({"new": state, "found": found}, good | {"total": state})
        wanted = oracle.run(["new"], good | {"total": wanted})[0]
        assert_array_equal(state.numpy() if on_device else state, wanted)


def test_a_binding_whose_other_output_changes_shape_updates_once(device):
    session = device.load("""g (float[3] x) => (float[3] less, int64[1, n] places) <float one = {1}> {
        less = Sub(x, one)
        positive = Relu(x)
        places = NonZero(positive)
    }""")
    for place in {"cpu", device.device}:
        state, binding = keelrt.OrtValue.ortvalue_from_numpy(np.float32([1, 2, 3]), place), session.io_binding()
        binding.bind_ortvalue_input("x", state)
        binding.bind_ortvalue_output("less", state)
        binding.bind_output("places")
        for step in range(1, 4):
            session.run_with_iobinding(binding)
            assert_array_equal(state.numpy(), np.float32([1, 2, 3]) - step)


def test_a_traced_run_updates_once_and_may_leave_state_that_is_refused(device, tmp_path):
    options = device.options()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    model = "g (int64[1] at) => (int64[1] next) <int64[3] table = {1, 2, 3}> { next = Gather(table, at) }"
    session, state = keelrt.InferenceSession(serialized(model), options), np.array([0])
    for step in range(1, 4):
        session.run_into({"next": state}, {"at": state})
        assert state == [step]


@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_a_cache_is_updated_in_place(device, mode):
    """A copy of the cache would not fit the GPU's memory limit."""
    g = Graph(24)
    cache, row = g.input("cache", [2, 2, "n", 256]), g.input("row", [2, 2, 2, 256])
    model = g.model(new := g.TensorScatter(cache, row, g.input("at", [2], np.int64), mode=mode))
    options = device.options()
    options.gpu_memory_limit = 0 if device.device == "cpu" else 1 << 20
    session = keelrt.InferenceSession(model.SerializeToString(), options)
    wanted = normal(2, 2, 600, 256)
    state = keelrt.OrtValue.ortvalue_from_numpy(wanted.copy(), device.device)
    binding = session.io_binding()
    binding.bind_ortvalue_input("cache", state)
    binding.bind_ortvalue_output(new, state)
    for step in range(4):
        rows, starts = normal(2, 2, 2, 256, seed=step), np.array([step, 598 + (step if mode == "circular" else 0)])
        binding.bind_cpu_input("row", rows)
        binding.bind_cpu_input("at", starts)
        session.run_with_iobinding(binding)
        for sample, start in enumerate(starts):
            wanted[sample][:, np.arange(start, start + 2) % 600] = rows[sample]
    assert_array_equal(state.numpy(), wanted)


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize("updates", [0, 9, 700])
def test_a_scatter_in_place_meets_duplicates_in_order(device, reduction, updates):
    g = Graph(18)
    feed = {"x": normal(50, 6), "at": np.random.default_rng(0).integers(0, 7, (updates, 1)), "rows": normal(updates, 6)}
    x, at, rows = (
        g.input(name, ["n" if name == "x" else "m", array.shape[1]], array.dtype) for name, array in feed.items()
    )
    session = device.load(g.model(y := g.ScatterND(x, at, rows, reduction=reduction)))
    check_sharing(session, feed, {y: "x"}, on_device=True, limit=1e-12)


def test_partial_overlaps_are_refused_or_go_through_other_memory(device):
    session = device.load(MODELS["swap"])
    memory = np.arange(32, dtype=np.float32).reshape(8, 4)
    feed, before = {"a": memory[:4], "b": normal(4, 4)}, memory.copy()
    with pytest.raises(keelrt.InvalidArgument, match='"y" overlaps an input in part'):
        session.enqueue({"y": memory[2:6]}, feed, 0)
    with pytest.raises(keelrt.InvalidArgument, match="same buffer as another"):
        session.run_into({"x": memory[4:], "y": memory[4:]}, feed)
    assert_array_equal(memory, before)
    session.run_into({"y": memory[2:6]}, feed)
    assert_array_equal(memory[2:6], before[:4])
