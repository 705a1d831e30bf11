"""How files, --shapes and random numbers become a model's inputs."""

import numpy as np
import pytest
from cli_support import AFFINE, AFFINE_WEIGHTS, assert_same, keelrt, outputs_of, refusal, save_echo, save_model

X = np.arange(6, dtype=np.float32).reshape(2, 3)
ONES = np.ones((2, 3), np.float32)


@pytest.fixture
def affine(tmp_path):
    return save_model(tmp_path / "affine.onnx", AFFINE)


@pytest.fixture
def pair(tmp_path):
    return save_echo(tmp_path / "pair.onnx", **{"in:0": ("f4", ["n", 3]), "mask": ("f4", ["n", "m"])})


@pytest.mark.parametrize(
    "files",
    [
        ["first.npy", "second.npy"],
        ["mask=second.npy", "in:0=first.npy"],
        ["second.npy", "in:0=first.npy"],
        ["mask.npy", "first.npy"],
        ["both.npz"],
    ],
)
def test_files_find_their_inputs(pair, tmp_path, files):
    for name, array in {"first": X, "second": ONES, "mask": ONES}.items():
        np.save(tmp_path / f"{name}.npy", array)
    np.savez(tmp_path / "both.npz", **{"mask": ONES, "in:0": X})
    outputs = outputs_of(pair, *(f"--input={file}" for file in files), cwd=tmp_path)
    assert_same(outputs["in:0_out"], X)
    assert_same(outputs["mask_out"], ONES)


@pytest.mark.parametrize(
    "text",
    [
        "in:0:2x3,mask:2x5",
        "'in:0':2x3,\"mask\":2x5",
        " in:0 : 2 x 3 , mask: 2X5, ",
        "in:0:2\u00d73,mask:2\u00a0\u00d7\u00a05",
        "\ufeffin:0:2x3\r\nmask:2x5\r\n",
        "*:2x5,in:0:2x3",
        "m*k:2x5",
    ],
)
def test_shapes_as_people_write_them(pair, text):
    assert [output.shape for output in outputs_of(pair, "--shapes", text).values()] == [(2, 3), (2, 5)]


def test_a_shape_alone_and_a_scalar(tmp_path):
    model = save_echo(tmp_path / "one.onnx", x=("f4", ["n", "m"]))
    assert outputs_of(model, "--shapes", "4x2")["x_out"].shape == (4, 2)
    model = save_echo(tmp_path / "one.onnx", x=("f4", []))
    assert outputs_of(model, "--shapes", "x:scalar")["x_out"].shape == ()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mask:2,5", '"5" names no input'),
        ("mask:-1x5", '"-1" in "-1x5" is not a size'),
        ("mask:Nx5", "is not a size"),
        ("mask:2.5x5", "is not a size"),
        ("mask:2xx5", "is not a size"),
        ("mask:2x", "lacks its last size"),
        ("mask=2x5", "write it as in"),
        ("mask:99999999999999999999x1", "is not a size"),
        ("mask:2x5,mask:2x6", '"mask" comes twice'),
        ("Mask:2x5", 'no input "Mask"; it has "in:0", "mask"'),
        ("mask:1x9000000000000000000", "overflows"),
    ],
)
def test_bad_shapes(pair, text, cause):
    assert cause in refusal("run", pair, "--shapes", text)


def test_an_unset_axis_is_one_and_is_reported(pair):
    result = keelrt("run", pair, "--shapes", "in:0:4x3")
    assert "mask_out: float32 4x1" in result.stdout
    assert "guessed; set others with --shapes mask:4x1\n" in result.stderr


def test_random_inputs_suit_a_text_model_and_follow_the_seed(tmp_path):
    names = ["input_ids", "attention_mask", "token_type_ids", "position_ids"]
    model = save_echo(tmp_path / "text.onnx", **dict.fromkeys(names, ("i8", ["n", "m"])), image=("f4", [50, 50]))
    first, again, other = (outputs_of(model, "--shapes", "input_ids:2x64", "--seed", seed) for seed in (1, 1, 2))
    ids = first["input_ids_out"]
    assert 0 <= ids.min() < ids.max() < 100
    assert_same(first["attention_mask_out"], np.ones((2, 64), np.int64))
    assert_same(first["token_type_ids_out"], np.zeros((2, 64), np.int64))
    assert_same(first["position_ids_out"], np.tile(np.arange(64), (2, 1)))
    assert first["image_out"].std() == pytest.approx(1, abs=0.1)
    assert_same(again["image_out"], first["image_out"])
    assert not np.array_equal(other["image_out"], first["image_out"])


def test_random_fills_in_only_when_asked(affine, tmp_path):
    np.save(tmp_path / "x.npy", X)
    assert '"shift"' in refusal("run", affine, "-i", tmp_path / "x.npy")
    outputs = outputs_of(affine, "-i", tmp_path / "x.npy", "--random")
    assert outputs["moved"].shape == X.shape
    np.testing.assert_allclose(outputs["y"], outputs["moved"] @ AFFINE_WEIGHTS, rtol=1e-5)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": X, "shfit": X}, ['"shfit"', "shift"]),
        ({"x": X.astype(np.float64), "shift": X}, ['"x"', "float64", "float32"]),
        ({"x": np.ones((2, 4), np.float32), "shift": X}, ['"x"', "2x4", "3"]),
        ({"x": X[0], "shift": X}, ['"x"', "shape"]),
        ({"x": X, "shift": np.ones((5, 3), np.float32)}, ["2", "5"]),
        ({"x": X.reshape(2, 3, *[1] * 11), "shift": X}, ["13 axes"]),
        ({"x": X, "shift": X, "arr_0": X}, ["no input is left"]),
    ],
    ids=["name", "type", "size", "rank", "mismatch", "too many axes", "too many inputs"],
)
def test_a_wrong_input_is_named_and_nothing_is_written(affine, tmp_path, arrays, words):
    np.savez(tmp_path / "in.npz", **arrays)
    message = refusal("run", affine, "-i", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert [word for word in words if word not in message] == []
    assert not (tmp_path / "out.npz").exists()


def test_inputs_that_contradict_each_other(affine, tmp_path):
    np.savez(tmp_path / "in.npz", x=X, shift=X)
    np.save(tmp_path / "x.npy", X)
    arguments = ["run", affine, "-i", tmp_path / "in.npz"]
    assert "its file holds 2x3" in refusal(*arguments, "--shapes", "x:4x3")
    assert "twice" in refusal(*arguments, "-i", tmp_path / "x.npy")
    assert "holds 2 arrays" in refusal("run", affine, "-i", f"x={tmp_path / 'in.npz'}")
