"""Tensors go through the command unchanged, in every form that NumPy and ONNX save them."""

import io
import resource
import signal
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from cli_support import assert_same, keelrt, outputs_of, refusal, save_echo

DTYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
SAMPLE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def npy_bytes(array, **options):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, **options)
    return stream.getvalue()


def zip_bytes(members, method=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return stream.getvalue()


@pytest.fixture
def echo(tmp_path):
    return save_echo(tmp_path / "echo.onnx", x=("f4", ["a", "b", "c"]))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize("byte_order", ["<", ">"])
def test_every_type_in_every_layout(tmp_path, save, layout, byte_order):
    arrays = {f"x{i}": (SAMPLE % 7).astype(dtype) for i, dtype in enumerate(DTYPES)}
    model = save_echo(tmp_path / "echo.onnx", **{name: (x.dtype, x.shape) for name, x in arrays.items()})
    save(
        tmp_path / "in.npz", **{n: x.astype(x.dtype.newbyteorder(byte_order), order=layout) for n, x in arrays.items()}
    )
    outputs = outputs_of(model, "--input", tmp_path / "in.npz")
    for name, array in arrays.items():
        assert_same(outputs[f"{name}_out"], array)


@pytest.mark.parametrize("shape", [(), (5,), (0,), (2, 0, 3), (1, 2, 1, 2, 1, 2), (300, 1000)])
def test_shapes(tmp_path, shape):
    array = np.random.default_rng(0).standard_normal(shape)
    model = save_echo(tmp_path / "echo.onnx", x=("f8", [f"d{i}" for i in range(len(shape))]))
    np.savez_compressed(tmp_path / "in.npz", x=array)
    assert_same(outputs_of(model, "-i", tmp_path / "in.npz")["x_out"], array)


GOOD_FILES = {
    "version 1": npy_bytes(SAMPLE, version=(1, 0)),
    "version 2": npy_bytes(SAMPLE, version=(2, 0)),
    "version 3": npy_bytes(SAMPLE, version=(3, 0)),
    "python 2": npy_bytes(SAMPLE).replace(b"(2, 3, 4), }   ", b"(2L, 3L, 4L), }"),
    "zipped on a Mac": zip_bytes({"x.npy": npy_bytes(SAMPLE), "__MACOSX/": "", "__MACOSX/._x.npy": "?"}),
    "positional": zip_bytes({"arr_0.npy": npy_bytes(SAMPLE)}),
    "named proto": onnx.numpy_helper.from_array(SAMPLE, "x").SerializeToString(),
    "unnamed proto": onnx.numpy_helper.from_array(SAMPLE).SerializeToString(),
    "typed proto": onnx.helper.make_tensor("x", onnx.TensorProto.FLOAT, SAMPLE.shape, SAMPLE.flat).SerializeToString(),
}


@pytest.mark.parametrize("kind", GOOD_FILES)
def test_a_file_is_known_by_its_contents(echo, tmp_path, kind):
    path = tmp_path / "données n=1.BIN"
    path.write_bytes(GOOD_FILES[kind])
    assert_same(outputs_of(echo, "-i", path)["x_out"], SAMPLE)


def test_the_output_of_one_run_is_the_input_of_another(echo, tmp_path):
    np.save(tmp_path / "in.npy", SAMPLE)
    keelrt("run", echo, "-i", tmp_path / "in.npy", "-o", tmp_path / "middle.NPZ")
    assert_same(outputs_of(echo, "-i", f"x={tmp_path / 'middle.NPZ'}")["x_out"], SAMPLE)


def test_bfloat16_is_read_and_is_saved_as_float32(tmp_path):
    model = save_echo(tmp_path / "echo.onnx", x=(ml_dtypes.bfloat16, SAMPLE.shape))
    np.save(tmp_path / "in.npy", SAMPLE.astype(ml_dtypes.bfloat16))
    assert_same(outputs_of(model, "-i", tmp_path / "in.npy")["x_out"], SAMPLE)


def test_names_with_slashes_and_accents_are_kept(tmp_path):
    model = save_echo(tmp_path / "echo.onnx", **{"/tête/Conv:0": ("f4", [2])})
    assert list(outputs_of(model)) == ["/tête/Conv:0_out"]


NPY = npy_bytes(SAMPLE)
BAD_FILES = {
    "the file is empty": b"",
    "truncated: float32 2x3x4 takes 96 bytes, but 92 are there": NPY[:-4],
    "too long": NPY + NPY,
    "truncated or damaged": NPY[:40],
    "version 9": NPY[:6] + b"\x09" + NPY[7:],
    '"-3" as the size of an axis': NPY.replace(b" 3,", b"-3,"),
    "overflows": NPY.replace(b"(2, 3, 4), }" + b" " * 18, b"(9000000000000000000, 3, 4), }"),
    "pickled Python objects": npy_bytes(np.array([{}], object)),
    "truncated: string": npy_bytes(np.array(["cat"]))[:-1],
    "named fields": npy_bytes(np.zeros(2, [("a", "f4")])),
    '"<c8" is not supported': npy_bytes(np.zeros(2, np.complex64)),
    "archive is truncated": zip_bytes({"x.npy": NPY})[:-30],
    "x.npy: its checksum is wrong": zip_bytes({"x.npy": NPY}).replace(SAMPLE.tobytes(), (SAMPLE + 1).tobytes()),
    "not by deflate": zip_bytes({"x.npy": NPY}, zipfile.ZIP_BZIP2),
    "holds no arrays": zip_bytes({}),
    "notes.txt: it is not in NumPy's format": zip_bytes({"notes.txt": "hello"}),
    "PyTorch": zip_bytes({"x/data.pkl": "?"}),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "not a .npy or .npz file": b"1.0,2.0,3.0\r\n4.0,5.0,6.0\r\n",
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(echo, tmp_path, cause):
    path = tmp_path / "input.npy"
    path.write_bytes(BAD_FILES[cause])
    message = refusal("run", echo, "-i", path)
    assert message.startswith(f"{path}: ")
    assert cause in message


def test_a_missing_file_and_a_folder(echo, tmp_path):
    assert "absent.npy: cannot open it: No such file" in refusal("run", echo, "-i", tmp_path / "absent.npy")
    assert "it is a folder" in refusal("run", echo, "-i", tmp_path)


@pytest.mark.parametrize(
    ("name", "cause"), [("absent/out.npz", "there is no folder"), ("out.npy", ".npz"), ("echo.onnx", ".npz")]
)
def test_a_bad_output_path(echo, tmp_path, name, cause):
    assert cause in refusal("run", echo, "-o", tmp_path / name)
    assert list(tmp_path.iterdir()) == [echo]


def test_a_failed_write_leaves_the_old_file(echo, tmp_path):
    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    output = tmp_path / "out.npz"
    output.write_text("old")
    message = refusal(
        "run", echo, "--device", "cpu", "--shapes", "x:10x100x100", "-o", output, preexec_fn=fill_the_disk
    )
    assert "out.npz: cannot write it" in message
    assert output.read_text() == "old"
    assert sorted(tmp_path.iterdir()) == [echo, output]
