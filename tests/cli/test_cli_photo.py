"""`run --input photo.jpg`, and the letterbox and softmax that it shares with `run --images`."""

import csv
import io
import json

import numpy as np
import onnx
import pytest
from cli_support import BAD_IMAGES, MISUSE, assert_same, keelrt, outputs_of, refusal, save_echo, save_model
from images_support import array_of, as_pillow_does, colours_model, picture, pixels_of, save_pictures
from PIL import Image

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
PLACEMENT = ["width", "height", "pad_x", "pad_y", "gain_x", "gain_y"]


@pytest.fixture
def photo(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    picture(45, 71).save(path := folder / "photo.jpg")
    return path


def linear_resize(pixels, size):
    """OpenCV's INTER_LINEAR, without its rounding."""
    for axis, side in enumerate(size):
        places = np.clip((np.arange(side) + 0.5) * pixels.shape[axis] / side - 0.5, 0, pixels.shape[axis] - 1)
        share = np.expand_dims(places % 1, (1, 2) if axis == 0 else (0, 2))
        below, above = (pixels.take(rounded(places).astype(int), axis) for rounded in (np.floor, np.ceil))
        pixels = below * (1 - share) + above * share
    return pixels


def letterboxed(path, height, width):
    """The padded picture, and its row's figures."""
    pixels = np.array(Image.open(path).convert("RGB"))
    gain = min(height / pixels.shape[0], width / pixels.shape[1])
    rows, columns = (max(round(side * gain), 1) for side in pixels.shape[:2])
    top, left = (height - rows) // 2, (width - columns) // 2
    result = np.full((height, width, 3), 114.0)
    result[top : top + rows, left : left + columns] = linear_resize(pixels, (rows, columns))
    return result, [*pixels.shape[1::-1], left, top, columns / pixels.shape[1], rows / pixels.shape[0]]


@pytest.mark.parametrize(
    ("dtype", "shape", "order"),
    [("f4", ["n", 3, 28, 28], (2, 0, 1)), ("f2", [2, 28, 28, 3], (0, 1, 2)), ("f4", [3, 28, 28], (2, 0, 1))],
)
def test_a_photo_is_prepared_as_for_imagenet(tmp_path, photo, dtype, shape, order):
    actual = outputs_of(save_echo(tmp_path / "echo.onnx", x=(dtype, shape)), "-i", photo)["x_out"]
    assert actual.shape == tuple(1 if size == "n" else size for size in shape)
    expected = ((as_pillow_does(photo, (28, 28), 32) / 255 - MEAN) / STD).transpose(order)
    np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), atol=2.1 / 255 / STD.min())


@pytest.mark.parametrize(
    "flags", [[], ["--letterbox"], ["--resize", "9x12", "--channel-order", "bgr", "--scale", 1, "--mean", "1,2,3"]]
)
def test_a_photo_alone_and_in_a_folder_are_prepared_alike(tmp_path, photo, flags):
    model, flags = save_echo(tmp_path / "echo.onnx", x=("f4", ["n", 3, "h", "w"])), ["--size", "9x12", *flags]
    alone = outputs_of(model, "-i", photo, *flags)["x_out"]
    np.testing.assert_allclose(alone, array_of(model, photo.parent, *flags), atol=1e-4)


def test_a_photo_finds_its_input_among_others(tmp_path, photo):
    inputs = {"ids": ("i8", ["n", 4]), "pixels": ("u1", ["n", "h", "w", 1]), "pixel_mask": ("i8", ["n", "h", "w"])}
    model = save_echo(tmp_path / "echo.onnx", **inputs)
    outputs = outputs_of(model, "-i", photo, "--random", "--size", "45x71")
    assert_same(outputs["pixels_out"][0, ..., 0], np.array(Image.open(photo).convert("L")))
    assert outputs["pixel_mask_out"].shape == (1, 45, 71)
    assert '"ids"' in refusal("run", model, "-i", photo)


def test_mistakes_with_a_photo(tmp_path, photo):
    model = colours_model(tmp_path)
    text = save_echo(tmp_path / "text.onnx", ids=("i8", [1, 4]))
    assert "no input that takes an image" in refusal("run", text, "-i", photo)
    assert '"ids" is not floats or uint8' in refusal("run", text, "-i", f"ids={photo}")
    assert "has 5 channels" in refusal("run", save_echo(tmp_path / "five.onnx", x=("f4", [1, 5, 8, 8])), "-i", photo)
    assert "1x3x8x8" in refusal("run", model, "-i", photo, "--size", 8)
    assert "cannot have the shape" in refusal("run", model, "-i", photo, "--shapes", "1x3x0x0")
    assert "given twice" in refusal("run", model, "-i", f"image={photo}", "-i", f"image={photo}")
    assert "--mean is for images" in refusal("run", model, "--mean", 0)
    assert "excludes" in refusal("run", model, "-i", photo, "--letterbox", "--resize", 16, status=MISUSE)
    photo.write_bytes(photo.read_bytes()[:900])
    assert refusal("run", model, "-i", photo).startswith(f"{photo}: ")


@pytest.mark.parametrize("size", [(32, 32), (24, 41)])
def test_a_letterbox_and_the_figures_that_undo_it(tmp_path, size):
    (folder := tmp_path / "photos").mkdir()
    sides = [(1, 1), (1, 300), (32, 32), (65, 64), (5, 64), *np.random.default_rng(0).integers(1, 150, (12, 2))]
    for number, (height, width) in enumerate(sides):
        picture(height, width).save(folder / f"{number:02}.png", compress_level=1)
    expected = [letterboxed(path, *size) for path in sorted(folder.iterdir())]
    actual = pixels_of(folder, size, "--letterbox")
    assert np.abs(actual - [pixels for pixels, _ in expected]).max() <= 1.01
    rows = list(csv.DictReader(io.StringIO((folder / "rows.files.csv").read_text())))
    np.testing.assert_allclose([[float(row[key]) for key in PLACEMENT] for row in rows], [row for _, row in expected])
    # The list is still KeelRT's own to a job without a letterbox.
    pixels_of(folder, size)
    assert (folder / "rows.files.csv").read_text().startswith("file,error\n")


def test_each_format_has_those_figures_for_the_upright_picture(tmp_path, photo):
    exif = Image.Exif()
    exif[0x112] = 6
    picture(32, 64).save(photo, exif=exif)
    photo.with_name("spoilt.png").write_text("nothing")
    job = ["run", colours_model(tmp_path), "--images", photo.parent, "--letterbox"]
    good, bad = map(json.loads, keelrt(*job, "--format", "jsonl", status=BAD_IMAGES).stdout.splitlines())
    assert [good[key] for key in PLACEMENT] == [32, 64, 4, 0, 0.25, 0.25] and set(bad) == {"file", "error"}
    good, bad = csv.DictReader(io.StringIO(keelrt(*job, status=BAD_IMAGES).stdout))
    assert [good[key] for key in PLACEMENT] == ["32", "64", "4", "0", "0.25", "0.25"] and good["error"] == ""
    assert [bad[key] for key in PLACEMENT] == [""] * 6 and bad["error"].startswith("it is not")
    assert "((x - 4) / 0.25, (y - 0) / 0.25)" in keelrt(*job[:2], "-i", photo, "--letterbox").stderr


@pytest.mark.parametrize(
    ("properties", "flags"),
    [
        ({"task": "detect"}, ["--letterbox"]),
        ({"task": "classify"}, ["--resize", 32, "--mean", 0, "--std", 1]),
        ({"description": "rt-detr-l model"}, ["--resize", "32x32", "--interpolation", "linear", "--scale", 1 / 255]),
    ],
)
def test_an_export_of_ultralytics_is_prepared_as_it_was_trained(tmp_path, photo, properties, flags):
    plain = save_echo(tmp_path / "plain.onnx", images=("f4", ["n", 3, "h", "w"]))
    onnx.helper.set_model_props(model := onnx.load(plain), {"author": "Ultralytics", "imgsz": "[32, 32]"} | properties)
    onnx.save(model, labelled := tmp_path / "labelled.onnx")
    expected = array_of(plain, photo.parent, "--size", 32, *flags)
    assert 0 <= expected.min() < expected.max() <= 1
    assert_same(array_of(labelled, photo.parent), expected)
    np.testing.assert_allclose(outputs_of(labelled, "-i", photo)["images_out"], expected, atol=1e-6)


def test_softmax(tmp_path):
    paths = save_pictures(folder := tmp_path / "photos", 3)
    model, flags = colours_model(tmp_path), ["--scale", 10]
    scores = array_of(model, folder, *flags).astype(np.float64)
    assert scores.max() > 710, "which would overflow"
    powers = np.exp(scores - scores.max(1, keepdims=True))
    expected = powers / powers.sum(1, keepdims=True)
    np.testing.assert_allclose(array_of(model, folder, *flags, "--softmax"), expected, rtol=1e-5, atol=1e-30)

    powers = np.exp(array_of(model, folder)[0])
    lines = keelrt("run", model, "-i", paths[0], "--softmax", "--top", 2).stdout.splitlines()[1:]
    assert [int(line.split()[1].rstrip(":")) for line in lines] == list(np.argsort(-powers)[:2])
    assert [float(line.split()[2]) for line in lines] == pytest.approx(np.sort(powers / powers.sum())[:0:-1], rel=1e-4)


def test_softmax_needs_one_axis_of_classes(tmp_path, photo):
    maps = save_echo(tmp_path / "maps.onnx", x=("f4", ["n", 3, 8, 8]))
    assert "a row of the output is x_out: float32 3x8x8" in refusal("run", maps, "--images", photo.parent, "--softmax")
    both = save_model(
        tmp_path / "both.onnx", "g (float[2, 3] x) => (float[2, 3] a, float[2, 3] b) { a = Abs(x) b = Neg(x) }"
    )
    assert "--output-name" in refusal("run", both, "--softmax")
    outputs = outputs_of(both, "--softmax", "--output-name", "b")
    assert list(outputs) == ["b"] and outputs["b"].sum(1) == pytest.approx([1, 1])
