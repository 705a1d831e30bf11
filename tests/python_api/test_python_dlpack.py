"""DLPack, against NumPy on the CPU and against PyTorch and CuPy on a GPU."""

import gc
import queue
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from python_support import CUDA, FEED, MODEL, X, needs_real_gpu, open_session, run_program

import keelrt


class Foreign:
    """A tensor of a library that offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Unversioned(Foreign):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


@pytest.mark.parametrize("dtype", "efdbhilBHIL?")
@pytest.mark.parametrize("form", [Foreign, Unversioned, np.ndarray.__dlpack__])
def test_memory_is_shared_both_ways(dtype, form):
    array = X.astype(dtype)
    back = np.from_dlpack(keelrt.OrtValue.from_dlpack(form(array)))
    assert back.ctypes.data == array.ctypes.data
    assert_array_equal(back, array, strict=True)


@pytest.mark.parametrize("array", [X[:0], X[1, 1, ...], X[1:], X[:1].T, X[None]], ids=str)
def test_unusual_shapes(array):
    assert_array_equal(np.from_dlpack(keelrt.from_dlpack(array)), array, strict=True)


def test_the_memory_lives_as_long_as_anyone_uses_it():
    array = X.copy()
    before = sys.getrefcount(array)
    tensor = keelrt.from_dlpack(array)
    unused, back = tensor.__dlpack__(), np.from_dlpack(tensor)
    del tensor, back
    assert sys.getrefcount(array) == before + 1
    del unused
    assert sys.getrefcount(array) == before


def test_foreign_tensors_are_inputs_and_buffers():
    session, square = open_session(), np.zeros_like(X)
    session.run_into({"square": Foreign(square)}, FEED | {"x": Foreign(X)})
    assert_array_equal(square, X * X)
    with pytest.raises(keelrt.InvalidArgument, match=r'"x".*not contiguous'):
        session.run(None, FEED | {"x": Foreign(np.asfortranarray(X))})
    with pytest.raises(keelrt.InvalidArgument, match=r'"square".*C-contiguous'):
        session.run_into({"square": Foreign(np.asfortranarray(square))}, FEED)


def test_read_only_memory_stays_so():
    tensor = keelrt.from_dlpack(np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape))
    assert not np.from_dlpack(tensor).flags.writeable
    assert np.from_dlpack(tensor, copy=True).flags.writeable
    with pytest.raises(keelrt.InvalidArgument, match="writable"):
        open_session().run_into({"square": tensor}, FEED)
    with pytest.raises(BufferError):
        tensor.__dlpack__()


def test_what_cannot_be_shared_is_explained():
    capsule = X.__dlpack__()
    keelrt.from_dlpack(capsule)
    for value, pattern in [(capsule, "used already"), (X.T, "not contiguous"), (X.astype("c8"), "no element type")]:
        with pytest.raises(keelrt.InvalidArgument, match=pattern):
            keelrt.from_dlpack(value)
    with pytest.raises(TypeError, match="list has no __dlpack__"):
        keelrt.from_dlpack([1])


class PyTorch:
    def __init__(self):
        self.module = torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")
        self.stream = torch.cuda.Stream()
        self.handle, self.wait = self.stream.cuda_stream, torch.cuda.synchronize

    def on_stream(self):
        return self.module.cuda.stream(self.stream)

    def upload(self, array):
        return self.module.tensor(array, device="cuda")

    def download(self, tensor):
        return tensor.cpu().numpy()

    def address(self, tensor):
        return tensor.data_ptr()

    def stall(self):
        self.module.cuda._sleep(400_000_000)

    def is_idle(self):
        return self.stream.query()


class CuPy:
    def __init__(self):
        self.module = cupy = pytest.importorskip("cupy")
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.handle, self.wait = self.stream.ptr, cupy.cuda.runtime.deviceSynchronize
        self.upload, self.download = cupy.asarray, cupy.asnumpy
        source = 'extern "C" __global__ void spin(long long n) { for (long long t = clock64(); clock64() - t < n;); }'
        self.spin = cupy.RawKernel(source, "spin")

    def on_stream(self):
        return self.stream

    def address(self, tensor):
        return tensor.data.ptr

    def stall(self):
        self.spin((1,), (1,), (np.int64(400_000_000),))

    def is_idle(self):
        return self.stream.done


@pytest.fixture(params=[pytest.param(each, marks=[pytest.mark.gpu, needs_real_gpu]) for each in (PyTorch, CuPy)])
def library(request):
    return request.param()


def test_gpu_memory_is_shared_both_ways(library):
    session, x = keelrt.InferenceSession(MODEL, providers=[CUDA]), library.upload(X)
    assert keelrt.from_dlpack(x).data_ptr() == library.address(x)
    (square,) = session.run_on_device(["square"], FEED | {"x": x})
    address, theirs = square.data_ptr(), library.module.from_dlpack(square)
    assert_array_equal(np.from_dlpack(square, device="cpu"), X * X)
    del square
    gc.collect()
    assert library.address(theirs) == address
    assert_array_equal(library.download(theirs), X * X)
    session.run_into({"square": theirs}, FEED | {"x": library.upload(X.T.copy() + 1).T})
    assert_array_equal(library.download(theirs), (X + 1) ** 2)


class Race:
    """A side stream stalls for a fifth of a second and then adds 1 to `x`, while KeelRT is asked for its square."""

    def __init__(self, library, **options):
        self.library, self.x, self.one = library, library.upload(X), library.upload(np.ones_like(X))
        self.session = keelrt.InferenceSession(MODEL, providers=[(CUDA, options)])
        self.shared = keelrt.from_dlpack(self.x)
        self.square = self.session.to_device(X)
        self.binding = self.session.io_binding()
        self.binding.bind_input("x", "cuda", 0, X.dtype, X.shape, library.address(self.x))
        self.binding.bind_cpu_input("n", FEED["n"])
        self.binding.bind_ortvalue_output("square", keelrt.OrtValue(self.square))

    def increments_seen_by(self, way):
        """The first round loads kernels and allocates, either of which may wait for the whole GPU."""
        for turn in range(4):
            self.library.wait()
            with self.library.on_stream():
                if turn in (0, 3):
                    self.library.stall()
                self.x += self.one
                assert turn != 3 or not self.library.is_idle()
                square = way(self)
        self.library.wait()
        return np.sqrt(square[0, 0])

    def as_input(self):
        return self.session.run(["square"], FEED | {"x": self.x})[0]

    def shared_earlier(self):
        return self.session.run(["square"], FEED | {"x": self.shared})[0]

    def copied(self):
        return self.shared.numpy() ** 2

    def in_the_background(self):
        results = queue.Queue()
        self.session.run_async(["square"], FEED | {"x": self.x}, lambda outputs, *_: results.put(outputs), None)
        return results.get(timeout=60)[0]

    def by_address(self):
        self.session.run_with_iobinding(self.binding)
        return self.square.numpy()

    def synchronised(self):
        self.binding.synchronize_inputs()
        return self.by_address()


@pytest.mark.parametrize(
    "way", [Race.as_input, Race.shared_earlier, Race.copied, Race.in_the_background, Race.synchronised]
)
def test_a_run_waits_for_the_producers_stream(library, way):
    assert Race(library).increments_seen_by(way) == 4


def test_a_bare_address_waits_only_for_the_user_compute_stream(library):
    """The first half shows that these tests do fail without the ordering."""
    assert Race(library).increments_seen_by(Race.by_address) == 3
    assert Race(library, user_compute_stream=library.handle).increments_seen_by(Race.by_address) == 4


@pytest.mark.parametrize("then", ["overwritten", "freed"])
def test_an_output_is_left_alone_until_its_consumer_has_read_it(library, then):
    session = keelrt.InferenceSession(MODEL, providers=[CUDA])
    other = FEED | {"x": X + 1}
    for _ in range(2):
        (square,), total = session.run_on_device(["square"], FEED), library.upload(np.zeros_like(X))
        library.wait()
        with library.on_stream():
            theirs = library.module.from_dlpack(square)
            library.stall()
            total += theirs
        if then == "overwritten":
            session.run_into({"square": square}, other)
        else:
            del square, theirs
            session.run_on_device(["square"], other)
        library.wait()
        assert_array_equal(library.download(total), X * X)


@pytest.mark.gpu
@needs_real_gpu
@pytest.mark.parametrize("order", ["torch keelrt", "keelrt torch"])
def test_one_process_with_pytorch_in_either_order(order):
    PyTorch()
    program = """
        for name in sys.argv[1:]:
            if name == "torch":
                import torch
                x = torch.tensor(X, device="cuda", requires_grad=True) @ torch.eye(3, device="cuda")
            else:
                import keelrt
                session = keelrt.InferenceSession(MODEL, providers=["CUDAExecutionProvider"])
                session.run(None, dict(x=X, n=1))
        square = torch.from_dlpack(session.run_on_device(["square"], dict(x=x, n=torch.tensor(1)))[0])
        halves = torch.from_dlpack(keelrt.from_dlpack(square.bfloat16()))
        print((square + x).sum().item(), halves.dtype, halves.sum().item())
    """
    assert run_program(program, *order.split()) == "70.0 torch.bfloat16 55.0"
