"""What `run --images` gives the model, against Pillow."""

import struct
import zlib

import numpy as np
import onnxruntime
import pytest
from cli_support import keelrt, refusal, save_echo
from graphs import Graph
from images_support import array_of, as_pillow_does, assert_like_pillow, picture, pixels_of, save_pictures
from PIL import Image

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
CROP = (28, 28)


def check_folder(folder, crop, resize, *arguments, channels=3, **oracle):
    paths = sorted(folder.iterdir())
    for path, actual in zip(paths, pixels_of(folder, crop, *arguments, channels=channels), strict=True):
        assert_like_pillow(actual, as_pillow_does(path, crop, resize, **oracle), path.name)


@pytest.mark.parametrize(
    ("interpolation", "isa"), [("bilinear", ""), ("bicubic", ""), ("bicubic", "baseline"), ("lanczos", "")]
)
@pytest.mark.parametrize(
    ("crop", "resize", "flag"),
    [((56, 56), 64, None), ((17, 30), 31, "31"), ((21, 33), (21, 33), None), ((9, 10), (40, 13), "40X13")],
)
def test_resizing_and_cropping(tmp_path, interpolation, isa, crop, resize, flag):
    sizes = [
        (1, 1),
        (2, 90),
        (64, 64),
        (65, 64),
        (375, 500),
        (700, 37),
        *np.random.default_rng(0).integers(1, 200, (12, 2)),
    ]
    for number, (height, width) in enumerate(sizes):
        picture(height, width).save(tmp_path / f"{number:02}.jpg", subsampling=number % 3, progressive=number % 5 == 0)
        picture(height, width).save(tmp_path / f"{number:02}.png", compress_level=1)
    flags = ["--interpolation", interpolation, "--cpu-isa", isa, *(["--resize", flag] if flag else [])]
    check_folder(tmp_path, crop, resize, *flags, interpolation=interpolation)


def test_every_exif_orientation(tmp_path):
    for orientation in range(10):
        for endian in "<>":
            exif = Image.Exif()
            exif.endian = endian
            exif.update({0x10F: "maker", 0x112: orientation})
            for suffix in ("jpg", "png"):
                picture(45, 71).save(tmp_path / f"{orientation}{ord(endian)}.{suffix}", exif=exif)
    check_folder(tmp_path, CROP, 32)


@pytest.mark.parametrize(("channels", "mode"), [(3, "RGB"), (1, "L")])
@pytest.mark.filterwarnings("ignore:Palette images")
def test_kinds_of_pixels(tmp_path, channels, mode):
    image = picture(50, 60)
    alpha = picture(50, 60, seed=1).convert("L")
    image.convert("L").save(tmp_path / "grey.JPG", "JPEG")
    Image.merge("CMYK", [*image.split(), alpha]).save(tmp_path / "inks.JPEG", "JPEG")
    image.save(tmp_path / "unconverted.jpe", "JPEG", keep_rgb=True)
    image.save(tmp_path / "restarts.jfif", "JPEG", restart_marker_blocks=3)
    image.save(tmp_path / "misnamed.jpg", "PNG")
    Image.merge("RGBA", [*image.split(), alpha]).save(tmp_path / "alpha.PNG")
    Image.merge("LA", [image.convert("L"), alpha]).save(tmp_path / "grey alpha.png")
    image.quantize(16).save(tmp_path / "palette.png", transparency=3)
    for kind in ("1", "L"):
        image.convert(kind).save(tmp_path / f"{kind}.png")
    check_folder(tmp_path, CROP, 32, channels=channels, mode=mode)


def write_png(path, samples, interlaced=False):
    """Of 16-bit samples, which Pillow writes only as grey, and never interlaced."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    passes = [samples[y::down, x::across] for y, x, down, across in adam7] if interlaced else [samples]
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for each in passes for row in each)
    height, width, channels = samples.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 3: 2, 4: 6}[channels], 0, 0, interlaced)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_16_bits_keep_their_high_byte(tmp_path, channels):
    samples = np.random.default_rng(0).integers(0, 65536, (*CROP, channels))
    write_png(tmp_path / "a.png", samples)
    write_png(tmp_path / "b.png", samples, interlaced=True)
    expected = np.broadcast_to(samples[..., :3] >> 8, (2, *CROP, 3))
    np.testing.assert_array_equal(pixels_of(tmp_path, CROP, "--resize", 28), expected)


@pytest.mark.parametrize(
    ("dtype", "shape", "flags", "expect"),
    [
        (np.float32, ["n", 3, 28, 28], "", lambda x: ((x / 255 - MEAN) / STD).transpose(0, 3, 1, 2)),
        (np.float16, [2, 28, 28, 3], "", lambda x: (x / 255 - MEAN) / STD),
        (np.uint8, [1, 3, 28, 28], "", lambda x: x.transpose(0, 3, 1, 2)),
        (np.float32, ["n", 28, 28, 3], "--mean 0.5 --std 0.25", lambda x: (x / 255 - 0.5) * 4),
        (np.float32, ["n", 28, 28, 3], "--channel-order BGR", lambda x: ((x / 255 - MEAN) / STD)[..., ::-1]),
        (
            np.float32,
            ["n", "h", "w", "num_channels"],
            "--size 28 --channel-order bgr --scale 1 --mean 104,117,123",
            lambda x: x[..., ::-1] - [104, 117, 123],
        ),
        (np.float32, [None] * 4, "--size 28x28 --layout NHWC --scale 2", lambda x: 2 * x),
    ],
)
def test_layout_and_normalisation(tmp_path, dtype, shape, flags, expect):
    save_pictures(tmp_path, 3)
    pixels = pixels_of(tmp_path, CROP).astype(float)
    actual = array_of(save_echo(tmp_path / "model.onnx", image=(dtype, shape)), tmp_path, *flags.split())
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, expect(pixels), atol=2e-3 if dtype == np.float16 else 1e-5)


@pytest.mark.parametrize(
    ("device", "precision", "limit"),
    [
        ("cpu", "fp32", 2e-4),
        pytest.param("cuda", "fp32", 2e-4, marks=pytest.mark.gpu),
        pytest.param("cuda", "fp16", 1e-2, marks=pytest.mark.gpu),
    ],
)
def test_a_network_and_its_engine_file(tmp_path, device, precision, limit):
    g = Graph()
    x = g.input("image", ["batch", 3, "height", "width"])
    x = g.Relu(g.Conv(x, g.weights(64, 3, 7, 7, scale=0.1), g.weights(64), strides=[2, 2], pads=[3] * 4))
    x = g.Conv(g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), g.weights(8, 64, 1, 1, scale=0.1))
    model, engine = tmp_path / "net.onnx", tmp_path / "net.plan"
    model.write_bytes(g.model(x).SerializeToString())
    save_pictures(tmp_path, 61)
    floats = ((pixels_of(tmp_path, (32, 32)) / 255 - MEAN) / STD).transpose(0, 3, 1, 2).astype(np.float32)
    (expected,) = onnxruntime.InferenceSession(model).run(None, {"image": floats})

    options = ["--device", device, "--precision", precision]
    keelrt("build", model, "-o", engine, *options, "--shapes", "image:4x3x32x32", "--level", 0)
    from_model = array_of(model, tmp_path, "--precision", precision, "--size", 32, "--batch", 3, device=device)
    for actual in (from_model, array_of(engine, tmp_path, device=device)):
        errors = np.linalg.norm((actual - expected).reshape(61, -1), axis=1)
        assert (errors < limit * np.linalg.norm(expected.reshape(61, -1), axis=1)).all()


@pytest.mark.parametrize(
    ("dtype", "shape", "flags", "message"),
    [
        (np.float32, ["n", 784], "", "not declared with the four axes"),
        (np.float32, ["n", 4, 8, 8], "", "has 4 channels"),
        (np.float32, ["n", 3, 8, 8], "--layout nhwc", "as NHWC"),
        (np.int64, ["n", 3, 8, 8], "", "is int64"),
        (np.uint8, ["n", 3, 8, 8], "--mean 1", "is uint8, so no scale"),
        (np.float32, ["n", 1, 8, 8], "--mean 1,2,3", "the mean has 3 values, but the model takes 1"),
        (np.float32, ["n", 3, 8, 8], "--mean 1,2,3,4", "--mean has 4 values"),
        (np.float32, ["n", 3, 8, 8], "--std 0", "a std of 0"),
        (np.float32, ["n", 3, "h", "w"], "", "as in --size 224"),
        (np.float32, ["n", 3, 8, 8], "--size 9", "fixes a side at 8"),
        (np.float32, ["n", 3, 8, 8], "--resize 7", "does not cover"),
        (np.float32, ["n", 3, 8, 8], "--resize big", '--resize is "big"'),
        (np.float32, [2, 3, 8, 8], "--batch 3", "only batches of 2"),
    ],
)
def test_models_and_flags_that_do_not_fit(tmp_path, dtype, shape, flags, message):
    save_pictures(tmp_path, 1)
    model = save_echo(tmp_path / "model.onnx", image=(dtype, shape))
    assert message in refusal("run", model, "--device", "cpu", "--images", tmp_path, *flags.split())
