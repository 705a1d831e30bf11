"""Queued runs: on PyTorch's streams and graphs, or on those of tests/simulator/callers_streams.h."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from python_support import DEVICES, FEED, LOOP, MODEL, X, model_bytes, needs_real_gpu, open_session

import keelrt

# It has several kernels and working memory that grows with the square of the length. Small integers stay exact.
CUBE = model_bytes("""g (float[n, 1] x) => (float[n, 1] y) {
    row = Transpose(x)
    square = MatMul(x, row)
    pair = Concat<axis = 1>(x, x)
    twice = MatMul(square, pair)
    first = Constant<value_ints = [0]>()
    y = Gather<axis = 1>(twice, first)
}""")
LOOKUP = model_bytes("""g (int64[2] x) => (float[2] y) <float[3] table = {10, 20, 30}> {
    [the_lookup] y = Gather(table, x)
}""")
TURN = "0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 1, 0, 0, 0"
BAD_INDEX = "the_lookup"


def column(value, length=4):
    return np.full((length, 1), value, np.float32)


def cube(x):
    return x * np.sum(x * x)


class Run:
    """A session's input `x` and output `y`, on its device."""

    def __init__(self, session, x, y=None):
        self.session = session
        self.x = x if isinstance(x, keelrt.DeviceTensor) else session.to_device(x)
        self.y = session.to_device(np.zeros(x.shape, np.float32)) if y is None else y

    def __call__(self, stream):
        self.session.enqueue({"y": self.y}, {"x": self.x}, stream)

    def result(self, stream):
        self.session.wait(stream)
        return self.y.numpy()

    def warm_up(self, stream):
        """Loading kernels, allocating and building a graph may wait for the whole GPU."""
        for _ in range(3):
            self(stream)
        self.session.wait(stream)


class RealGpu:
    def __init__(self):
        self.cuda = pytest.importorskip("torch").cuda
        self.stream, self.other_stream = self.cuda.Stream(), self.cuda.Stream()

    def stall(self, stream):
        with self.cuda.stream(stream):
            self.cuda._sleep(1_000_000_000)
            self.stall_over = stream.record_event()

    def is_stalled(self):
        return not self.stall_over.query()

    def capture(self, work):
        self.graph = self.cuda.CUDAGraph()
        with self.cuda.graph(self.graph):
            work(self.cuda.current_stream())

    def replay(self):
        with self.cuda.stream(self.stream):
            self.graph.replay()
        return self.stream


class SimulatedGpu:
    """Its streams do nothing until something waits for them."""

    stream, other_stream = 11, 12

    def stall(self, stream):
        self.witness = Run(open_session(CUBE, "cuda"), column(1))
        self.witnesses = [*getattr(self, "witnesses", []), self.witness]  # The end of a session would wait.
        self.witness(stream)

    def is_stalled(self):
        return not self.witness.y.numpy().any()

    def capture(self, work):
        work(0xCA0)

    def replay(self):
        return 0xCA1


@pytest.fixture(params=[pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu():
    gc.collect()  # Freeing an earlier test's memory would wait for the GPU.
    yield SimulatedGpu() if os.environ.get("KEELRT_SIMULATE_GPU") == "1" else RealGpu()
    gc.collect()


def test_runs_at_new_addresses_leave_those_before_them_alone(gpu):
    """The model is long enough that its graph is patched for each, while earlier launches of it are waiting."""
    layers = "".join(f"v{i + 1} = MatMul(v{i}, turn) " for i in range(8))
    model = f"g (float[4, 4] v0) => (float[4, 4] v8) <float[4, 4] turn = {{{TURN}}}> {{ {layers} }}"
    session = open_session(model_bytes(model), "cuda")
    pairs = [[session.to_device(np.full((4, 4), value, np.float32)) for value in (i, 0)] for i in range(12)]
    for turn, (x, y) in enumerate([pairs[0], pairs[0], *pairs]):
        if turn == 2:
            session.wait(gpu.stream)
            gpu.stall(gpu.stream)
        session.enqueue({"v8": y}, {"v0": x}, gpu.stream)
    assert gpu.is_stalled()
    session.wait(gpu.stream)
    assert [y.numpy().mean() for _, y in pairs] == list(range(12))


def cube_session(**options):
    return keelrt.InferenceSession(CUBE, keelrt.SessionOptions(device="cuda", **options))


def test_on_the_cpu_a_queued_run_is_complete_on_return():
    square = np.zeros_like(X)
    open_session().enqueue({"square": square}, FEED, 0)
    assert_array_equal(square, X * X)


@pytest.mark.parametrize("device", DEVICES)
def test_queued_runs_update_state(device):
    session = open_session(CUBE, device)
    state = session.to_device(column(1, 2))
    for _ in range(3):
        Run(session, state, state)(0)
    session.wait(0)
    assert_array_equal(state.numpy(), cube(cube(cube(column(1, 2)))))


@pytest.mark.parametrize("device", DEVICES)
def test_wrong_arguments_are_explained(device):
    session = open_session(CUBE, device)
    run = Run(session, column(1))
    with pytest.raises(TypeError, match="stream must be"):
        run(None)
    with pytest.raises(keelrt.InvalidArgument, match='"y"'):
        Run(session, column(1, 5), run.y)(0)
    with pytest.raises(keelrt.InvalidArgument, match=r"is float32 of shape \(3, 1\), but its buffer"):
        (short := Run(session, column(1, 3), run.y))(0)
    short.result(0)
    run(0)
    assert_array_equal(run.result(0), cube(column(1)))


def test_two_engines_chain_behind_a_long_kernel_without_a_wait(gpu):
    first = Run(cube_session(), column(1))
    second = Run(cube_session(), first.y)
    first.warm_up(gpu.stream)
    second.warm_up(gpu.stream)
    changed = Run(first.session, column(2), first.y)
    changed.warm_up(gpu.stream)
    first.warm_up(gpu.stream)
    gpu.stall(gpu.stream)
    changed(gpu.stream)
    second(gpu.stream)
    assert gpu.is_stalled()
    assert_array_equal(second.result(gpu.stream), cube(cube(column(2))))
    assert not gpu.is_stalled()


def test_runs_at_many_addresses_keep_their_own_results(gpu):
    """There are more of them than a binding keeps graphs for, so graphs are dropped while they are queued."""
    session = cube_session()
    runs = [Run(session, column(value)) for value in range(1, 8)]
    gpu.stall(gpu.stream)
    for run in runs:
        run(gpu.stream)
        run(gpu.stream)
    for value, run in enumerate(runs, 1):
        assert_array_equal(run.result(gpu.stream), cube(column(value)))


@pytest.mark.parametrize("stream", [0, 1, 2], ids=["null", "legacy", "per-thread"])
def test_the_default_streams(gpu, stream):
    run = Run(cube_session(), column(2))
    run.warm_up(stream)
    assert_array_equal(run.result(stream), cube(column(2)))


def test_other_streams_and_ordinary_runs_get_other_contexts(gpu):
    session = cube_session()
    held, free = Run(session, column(1, 64)), Run(session, column(2, 64))
    gpu.stall(gpu.stream)
    held(gpu.stream)
    free(gpu.other_stream)
    assert_array_equal(session.run(None, {"x": column(3, 64)})[0], cube(column(3, 64)))
    assert_array_equal(free.result(gpu.other_stream), cube(column(2, 64)))
    assert_array_equal(held.result(gpu.stream), cube(column(1, 64)))


@pytest.mark.parametrize("shared", [False, True], ids=["own streams", "one stream"])
def test_threads_queue_at_once(gpu, shared):
    session = cube_session()

    def work(value, stream):
        run = Run(session, column(value, 32))
        for _ in range(20):
            run.warm_up(stream)
        assert_array_equal(run.result(stream), cube(column(value, 32)))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, [1, 2], [gpu.stream, gpu.stream if shared else gpu.other_stream]))


def test_the_memory_of_one_run_serves_a_long_series_and_then_other_streams(gpu):
    session = cube_session(gpu_memory_limit=7 << 20)
    run, other = Run(session, column(1, 1024)), Run(session, column(2, 1024))
    run.warm_up(gpu.stream)
    gpu.stall(gpu.stream)
    for _ in range(30):
        run(gpu.stream)
    assert gpu.is_stalled()
    other(gpu.other_stream)  # There is no room for a second context, so this waits for the first.
    assert not gpu.is_stalled()
    assert_array_equal(other.result(gpu.other_stream), cube(column(2, 1024)))
    assert_array_equal(run.result(gpu.stream), cube(column(1, 1024)))
    with pytest.raises(keelrt.OutOfMemory, match="GPU memory limit"):
        Run(session, column(1, 2048))(gpu.stream)


@pytest.mark.parametrize("then", ["released", "outgrown", "destroyed"])
def test_memory_outlasts_the_runs_in_flight(gpu, then):
    """The run needs enough for its memory to be given back at the first chance."""
    run = Run(cube_session(), column(1, 4200))
    larger, y = Run(run.session, column(1, 4300)), run.y
    gpu.stall(gpu.stream)
    run(gpu.stream)
    if then == "destroyed":
        run.session = larger.session = None
        assert not gpu.is_stalled()
    else:
        run.session.release_memory() if then == "released" else larger(gpu.stream)
        run.session.wait(gpu.stream)
    assert_array_equal(y.numpy(), cube(column(1, 4200)))


def test_a_bad_index_is_reported_once_by_the_wait_for_its_stream(gpu):
    session = open_session(LOOKUP, "cuda")
    good, bad = Run(session, np.array([2, 0])), Run(session, np.array([1, 3]))
    bad(gpu.stream)
    good(gpu.stream)
    open_session(LOOKUP, "cuda").wait(gpu.stream)
    assert_array_equal(session.run(None, {"x": np.array([0, 1])})[0], [10, 20])  # This takes over the context.
    good(gpu.other_stream)
    assert_array_equal(good.result(gpu.other_stream), [30, 10])
    with pytest.raises(keelrt.InvalidArgument, match=BAD_INDEX):
        session.wait(gpu.stream)
    session.wait(gpu.stream)


def unaligned(session, array):
    """A tensor that starts one element into an allocation, and that allocation."""
    whole = session.to_device(np.append(np.float32(0), array))
    return keelrt._native.at_address(0, 1, array.shape, whole.data_ptr() + 4), whole


@pytest.mark.parametrize("captured", [False, True])
def test_unaligned_buffers(gpu, captured):
    session = cube_session()
    (x, _x_memory), (y, _y_memory) = unaligned(session, column(2)), unaligned(session, column(0))
    run = Run(session, x, y)
    gpu.capture(run) if captured else run(gpu.stream)
    assert_array_equal(run.result(gpu.replay() if captured else gpu.stream), cube(column(2)))


def test_a_captured_run_keeps_its_memory_until_that_is_released(gpu):
    session = cube_session(gpu_memory_limit=7 << 20)
    run = Run(session, column(1, 1024))
    gpu.capture(run)
    assert not run.y.numpy().any()
    session.release_memory()
    with pytest.raises(keelrt.OutOfMemory):
        session.run(None, {"x": column(1, 1024)})
    for value in (1, 2):
        open_session(model_bytes("g (float[n, 1] x) => (float[n, 1] y) { y = Abs(x) }"), "cuda").run_into(
            {"y": run.x}, {"x": column(value, 1024)}
        )
        assert_array_equal(run.result(gpu.replay()), cube(column(value, 1024)))
    session.release_captures()
    assert_array_equal(session.run(None, {"x": column(1, 1024)})[0], cube(column(1, 1024)))


def test_a_bad_index_in_a_replay_is_reported(gpu):
    run = Run(open_session(LOOKUP, "cuda"), np.array([1, 3]))
    gpu.capture(run)
    for _ in range(2):
        with pytest.raises(keelrt.InvalidArgument, match=BAD_INDEX):
            run.result(gpu.replay())


def host_case(graph, reason, expected, **feed):
    model = graph if isinstance(graph, bytes) else model_bytes(graph)
    return pytest.param(model, reason, expected, feed, id=reason)


@pytest.mark.parametrize(
    ("model", "reason", "expected", "feed"),
    [
        host_case(LOOP, "a Loop", X, trips=np.array(0)),
        host_case(
            "g (float[2, 3] x) => (float[2, 3] y) { r = RandomUniformLike(x) f = Floor(r) y = Add(x, f) }", "random", X
        ),
        host_case("g (float[] x) => (float[] y) { y = Neg(x) }", "compiled during its runs", -X),
        host_case(
            "g (float[a, 3] x, float[b, 3] z) => (float[a, 3] y) { y = Add(x, z) }", "of their own", X + X[:1], z=X[:1]
        ),
        host_case(
            "g (float[2, 3] x, float z) => (float[2, 3] y) <float z = {1}> { y = Mul(x, z) }",
            "replaces a default",
            2 * X,
            z=np.float32(2),
        ),
        host_case("g (float[2, 3] x, float z) => (float[2, 3] y) { y = Mul(x, z) }", "an input is in host", 2 * X, z=2),
        host_case("g (float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }", "an output is in host", -X),
    ],
)
def test_a_run_that_needs_the_host_waits_and_cannot_be_captured(gpu, model, reason, expected, feed):
    session = open_session(model, "cuda")
    before = Run(open_session(model_bytes("g (float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }"), "cuda"), -X)
    feed = {name: value if isinstance(value, int) else session.to_device(value) for name, value in feed.items()}
    y = np.zeros_like(X) if "output" in reason else session.to_device(np.zeros_like(X))

    def both(stream):
        before(stream)
        session.enqueue({"y": y}, feed | {"x": before.y}, stream)

    def refused(stream):
        with pytest.raises(keelrt.Unsupported, match=f"cannot be captured.*{reason}"):
            both(stream)
        with pytest.raises(keelrt.InvalidArgument, match="being captured"):
            session.wait(stream)

    gpu.stall(gpu.stream)
    both(gpu.stream)
    session.wait(gpu.stream)
    assert_array_equal(y if isinstance(y, np.ndarray) else y.numpy(), expected)
    gpu.capture(refused)
    assert_array_equal(before.result(gpu.replay()), X)
    before.session.release_captures()


@needs_real_gpu
def test_pytorchs_tensors_and_kernels_share_a_graph_with_two_engines(gpu):
    torch = pytest.importorskip("torch")
    first, second = cube_session(), cube_session()
    x = torch.zeros(4, 1, device="cuda")
    results = []

    def step(stream):
        middle, last = torch.empty_like(x), torch.empty_like(x)
        first.enqueue({"y": middle}, {"x": x + 1}, stream)
        second.enqueue({"y": last}, {"x": middle / 4}, stream)
        results.append(last * 2)

    step(torch.cuda.current_stream())
    assert_array_equal(results[0].cpu(), 2 * cube(cube(column(1)) / 4))
    gpu.capture(step)
    for value in (1, 2):
        x.fill_(value)
        first.release_memory()
        first.run(None, {"x": column(5, 100)})
        gpu.graph.replay()
        assert_array_equal(results[1].cpu(), 2 * cube(cube(column(value + 1)) / 4))
    with pytest.raises(keelrt.InvalidArgument, match='"x" is not contiguous'):
        first.enqueue({"y": x}, {"x": torch.zeros(4, 2, device="cuda")[:, :1]}, 0)


@pytest.mark.gpu
@needs_real_gpu
def test_cupys_arrays_and_streams():
    cupy = pytest.importorskip("cupy")
    session = open_session(MODEL, "cuda")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, n, square = cupy.asarray(X) + 1, cupy.asarray(FEED["n"]), cupy.empty(X.shape, X.dtype)
        session.enqueue({"square": square}, {"x": x, "n": n}, stream)
        assert_array_equal(cupy.asnumpy(square + 1), (X + 1) ** 2 + 1)
