"""IOBinding and OrtValue. The tests of the CPU run on ONNX Runtime as well."""

import gc

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from python_support import CPU, CUDA, DEVICES, FEED, MODEL, X, both_libraries, model_bytes, open_session

import keelrt

everywhere = pytest.mark.parametrize(
    ("ort", "device"),
    [(keelrt, "cpu"), (onnxruntime, "cpu"), pytest.param(keelrt, "cuda", marks=pytest.mark.gpu)],
    ids=["cpu", "onnxruntime", "cuda"],
)


def bound(ort, device):
    session = ort.InferenceSession(MODEL, providers=[CPU if device == "cpu" else CUDA])
    binding = session.io_binding()
    for name, array in FEED.items():
        binding.bind_cpu_input(name, array)
    return session, binding


@everywhere
def test_a_value_describes_itself(ort, device):
    value = ort.OrtValue.ortvalue_from_numpy(X.T, device, 0)
    assert (value.shape(), value.data_type(), value.element_type()) == ([3, 2], "tensor(float)", 1)
    assert (value.device_name(), value.tensor_size_in_bytes()) == (device, 24)
    assert value.is_tensor() and value.has_value() and not value.is_tensor_sequence() and not value.is_sparse_tensor()
    assert_array_equal(value.numpy(), X.T, strict=True)


@everywhere
def test_numpy_takes_a_value(ort, device):
    session, _ = bound(ort, device)
    value = session.create_ortvalue_from_shape_and_type([2, 3], np.float32, device)
    value.update_inplace(X)
    session.release_captured_graph()
    assert_array_equal(np.asarray(value), X, strict=True)
    assert_array_equal(np.asarray(value, np.float64), np.float64(X), strict=True)
    assert np.array(value).ctypes.data != value.data_ptr()
    assert (np.asarray(value).ctypes.data == value.data_ptr()) == (device == "cpu")
    vendor = ort.OrtDeviceVendorId.NONE if device == "cpu" else ort.OrtDeviceVendorId.NVIDIA
    assert ort.OrtDevice.make(device, 0).device_vendor_id() == vendor


@everywhere
@pytest.mark.parametrize(
    ("element_type", "text"),
    [(np.longlong, "int64"), (np.intc, "int32"), (bool, "bool"), (np.dtype("f2"), "float16"), (11, "double")],
)
def test_a_value_from_a_shape_and_a_type(ort, device, element_type, text):
    value = ort.OrtValue.ortvalue_from_shape_and_type((2, 3), element_type, device, 0)
    address, array = value.data_ptr(), X.astype(value.numpy().dtype)
    value.update_inplace(array)
    assert (value.data_type(), value.data_ptr()) == (f"tensor({text})", address)
    assert_array_equal(value.numpy(), array)
    with pytest.raises(RuntimeError):
        value.update_inplace(array[:1])


@both_libraries
def test_a_value_on_the_cpu_shares_its_array(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert value.data_ptr() == array.ctypes.data == value.numpy().ctypes.data


@both_libraries
def test_bytes_are_read_as_another_type(ort):
    bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    model = model_bytes("g (bfloat16[2, 3] x) => (float[2, 3] y) { y = Cast <to = 1> (x) }")
    assert_array_equal(ort.InferenceSession(model, providers=[CPU]).run(None, {"x": value})[0], X)


@everywhere
def test_runs_with_values(ort, device):
    session, _ = bound(ort, device)
    values = {name: ort.OrtValue.ortvalue_from_numpy(array, device, 0) for name, array in FEED.items()}
    square, minus = session.run_with_ort_values(None, values)
    assert (square.device_name(), minus.numpy()) == ("cpu", -5)
    assert_array_equal(session.run(["square"], values | {"x": square})[0], X**4)


@everywhere
def test_the_engine_allocates_outputs_in_the_order_of_binding(ort, device):
    session, binding = bound(ort, device)
    binding.bind_output("minus")
    binding.bind_output("square", device)
    assert [value.has_value() for value in binding.get_outputs()] == [False, False]
    session.run_with_iobinding(binding)
    minus, square = binding.get_outputs()
    copies = binding.copy_outputs_to_cpu()
    assert (minus.device_name(), square.device_name()) == ("cpu", device)

    binding.bind_cpu_input("x", X + 1)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    assert binding.get_outputs()[1].data_ptr() == square.data_ptr()
    assert_array_equal(square.numpy(), (X + 1) ** 2)
    assert_array_equal(copies[1], X * X)


@everywhere
def test_memory_is_bound_by_its_address(ort, device):
    session, binding = bound(ort, device)
    x, square = (ort.OrtValue.ortvalue_from_numpy(X + offset, device, 0) for offset in (0, 9))
    common = {"device_type": device, "device_id": 0, "element_type": np.float32, "shape": (2, 3)}
    binding.bind_input(name="x", buffer_ptr=x.data_ptr(), **common)
    binding.bind_output(name="square", buffer_ptr=square.data_ptr(), **common)
    for offset in range(4):
        x.update_inplace(X + offset)
        session.run_with_iobinding(binding)
        assert_array_equal(square.numpy(), (X + offset) ** 2)
    assert binding.get_outputs()[0].data_ptr() == square.data_ptr()


@everywhere
def test_an_output_feeds_the_next_run(ort, device):
    session, binding = bound(ort, device)
    for _ in range(3):
        binding.bind_output("square", device)
        session.run_with_iobinding(binding)
        binding.bind_ortvalue_input("x", binding.get_outputs()[0])
    assert_array_equal(binding.copy_outputs_to_cpu()[0], X**8)


@everywhere
def test_outputs_stay_while_inputs_of_other_shapes_are_bound(ort, device):
    session, binding = bound(ort, device)
    binding.bind_output("square", device)
    session.run_with_iobinding(binding)
    binding.bind_cpu_input("x", X[:1])
    assert_array_equal(binding.get_outputs()[0].numpy(), X * X)


@everywhere
def test_an_output_may_be_bound_over_an_input(ort, device):
    session, binding = bound(ort, device)
    value = ort.OrtValue.ortvalue_from_numpy(X.copy(), device, 0)
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("square", value)
    for _ in range(2):
        session.run_with_iobinding(binding)
    assert_array_equal(value.numpy(), X**4)


@both_libraries
def test_faults_of_a_binding_are_runtime_errors(ort):
    session, binding = bound(ort, "cpu")
    with pytest.raises(RuntimeError, match="output"):
        session.run_with_iobinding(binding)
    with pytest.raises(RuntimeError, match="nowhere"):
        binding.bind_cpu_input("nowhere", X)
    with pytest.raises(ValueError, match="element_type"):
        binding.bind_output("square", buffer_ptr=X.ctypes.data)
    binding.bind_ortvalue_output("square", ort.OrtValue.ortvalue_from_numpy(X[:1].copy()))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    binding.clear_binding_outputs()
    binding.bind_output("square")
    binding.clear_binding_inputs()
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize("device", DEVICES)
def test_allocated_outputs_follow_changes_of_shape(device):
    session = open_session(model_bytes("g (float[n] x) => (int64[1, found] where) { where = NonZero(x) }"), device)
    binding = session.io_binding()
    binding.bind_output("where", device)
    for x in np.float32([1, 0]), np.float32([1, 0, 1]), np.float32([1, 1, 1]), np.float32([0, 0, 0]), X[1]:
        binding.bind_cpu_input("x", x)
        session.run_with_iobinding(binding)
        assert_array_equal(binding.copy_outputs_to_cpu()[0], np.nonzero(x))


def test_a_binding_keeps_its_arrays_and_session_alive():
    _, binding = bound(keelrt, "cpu")
    binding.bind_cpu_input("x", np.full((100_000, 3), 3, np.float32))
    binding.bind_output("square")
    gc.collect()
    binding._session.run_with_iobinding(binding)
    assert (binding.copy_outputs_to_cpu()[0] == 9).all()


@pytest.mark.parametrize(
    ("fault", "pattern"),
    [
        (lambda b: b.bind_input("x", "cpu", 0, np.float32, (2, 3), 0), "null"),
        (lambda b: b.bind_input("x", "cpu", 0, np.float32, (-1, 3), 64), "-1"),
        (lambda b: b.bind_input("x", "cpu", 0, np.float32, (2**40, 2**40), 64), str(2**40)),
        (lambda b: b.bind_input("x", "cpu", 0, np.complex64, (2, 3), 64), "complex64"),
        (lambda b: b.bind_input("x", "cpu", 0, 99, (2, 3), 64), "99"),
        (lambda b: b.bind_input("x", "dml", 0, np.float32, (2, 3), 64), "dml"),
        (lambda b: b.bind_output("square", "cuda"), "session is on cpu"),
        (lambda b: b.bind_output("cube"), "cube"),
        (lambda b: [b.bind_output("square"), b.copy_outputs_to_cpu()], "no value"),
        (lambda b: keelrt.OrtValue.ortvalue_from_numpy(X.copy()).update_inplace(X.astype(np.int32)), "int32"),
        (lambda b: keelrt.OrtValue.ortvalue_from_numpy(np.frombuffer(bytes(24), "f4")).update_inplace(X), "read-only"),
        (lambda b: keelrt.OrtValue.ortvalue_from_numpy_with_onnx_type(X, onnx.TensorProto.DOUBLE), "float64"),
        (lambda b: keelrt.OrtValue.ortvalue_from_numpy(X, "cuda", 999), "driver|CUDA|no NVIDIA GPU"),
    ],
)
def test_a_bad_binding_or_value_is_explained(fault, pattern):
    with pytest.raises(keelrt.Error, match=pattern):
        fault(bound(keelrt, "cpu")[1])


@pytest.mark.gpu
def test_values_move_between_devices_without_a_session():
    first, second = (keelrt.OrtValue.ortvalue_from_shape_and_type(X.shape, X.dtype, "cuda") for _ in range(2))
    back = keelrt.OrtValue.ortvalue_from_numpy(np.zeros_like(X))
    keelrt.copy_tensors([keelrt.OrtValue.ortvalue_from_numpy(X), first, second], [first, second, back])
    assert_array_equal(back.numpy(), X)
    with pytest.raises(keelrt.InvalidArgument, match='"x" is on cuda:0, but the session is on cpu'):
        open_session().run(None, FEED | {"x": first})


@both_libraries
def test_strings_and_sequences_come_back_as_values(ort):
    model = model_bytes("""g (float[2, 3] x) => (seq(float[2, 3]) both, string[2, 3] text) {
        both = SequenceConstruct(x, x) whole = Cast <to = 7> (x) text = Cast <to = 8> (whole) }""")
    session = ort.InferenceSession(model, providers=[CPU])
    both, text = session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert (both.is_tensor_sequence(), both.is_tensor(), both.data_type()) == (True, False, "seq(tensor(float))")
    assert (text.is_tensor(), text.shape(), text.data_type()) == (True, [2, 3], "tensor(string)")
    assert text.numpy().tolist() == [["0", "1", "2"], ["3", "4", "5"]]
