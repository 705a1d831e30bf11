"""A file that is no usable model gets a message that says what it is."""

import io
import pickle
import zipfile

import pytest
from cli_support import AFFINE, refusal, save_model


def torch_checkpoint():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}, protocol=2))
        archive.writestr("model/version", "3\n")
    return stream.getvalue()


OTHER_FILES = {
    "nothing": (b"", "empty"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n", "Git LFS"),
    "page": (b"<!DOCTYPE html>\n<html><body>404 Not Found</body></html>\n", "HTML"),
    "windows page": (b"\xef\xbb\xbf\r\n<HTML><BODY>Access denied</BODY></HTML>\r\n", "HTML"),
    "checkpoint": (torch_checkpoint(), "PyTorch"),
    "old checkpoint": (pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2) + bytes(64), "PyTorch"),
    "plan": (b"ftrt" + bytes(256), "TensorRT"),
    "old plan": (b"ptrt" + bytes(256), "TensorRT"),
    "text": (b"just some words\n", "ONNX"),
}


def fault_of(path, command="run"):
    """The message without the path, which could hold any word."""
    message = refusal(command, path)
    assert str(path) in message
    return message.replace(str(path), "")


@pytest.mark.parametrize("command", ["run", "bench", "dump"])
def test_a_missing_file(tmp_path, command):
    assert "no such file" in fault_of(tmp_path / "absent.onnx", command).lower()


def test_a_folder(tmp_path):
    assert any(word in fault_of(tmp_path) for word in ("folder", "directory"))


@pytest.mark.parametrize("kind", OTHER_FILES)
def test_another_kind_of_file(tmp_path, kind):
    contents, cause = OTHER_FILES[kind]
    (tmp_path / "model.onnx").write_bytes(contents)
    assert cause in fault_of(tmp_path / "model.onnx")


@pytest.mark.parametrize("share", [0.3, 0.6, 0.99])
def test_a_truncated_model(tmp_path, share):
    path = save_model(tmp_path / "model.onnx", AFFINE)
    whole = path.read_bytes()
    path.write_bytes(whole[: int(len(whole) * share)])
    assert "truncated" in fault_of(path)


def test_unsupported_operators_are_listed_at_once(tmp_path):
    graph = "g (float[2] x) => (float[2] y) { a = acme.Warp(x) b = Relu(a) c = acme.Weft(b) y = Frobnicate(c) }"
    message = fault_of(save_model(tmp_path / "model.onnx", graph))
    assert [name for name in ("Warp", "Weft", "Frobnicate", "Relu") if name in message] == [
        "Warp",
        "Weft",
        "Frobnicate",
    ]
