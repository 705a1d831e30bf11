"""Pictures, Pillow's preprocessing as the oracle, and storage that is really slow."""

import contextlib
import fcntl
import os
import signal
import subprocess
import time

import numpy as np
import pytest
from cli_support import BUILD, keelrt, save_echo, save_model
from PIL import Image, ImageOps

# The most by which a byte may differ from Pillow's; docs/reference/images.md states it.
GREY_LEVELS = 2

COLOURS = """colours (float[batch, 3, 16, 16] image) => (float[batch, 3] mean) {
    mean = ReduceMean <axes = [2, 3], keepdims = 0> (image)
}"""


def picture(height, width, seed=0):
    """Noise over gradients, so that any shift, mirror or swap of channels shows."""
    noise = np.random.default_rng([seed, height, width]).integers(0, 128, (height, width, 3))
    y, x = np.mgrid[:height, :width]
    slopes = np.stack([127 * y // height, 127 * x // width, np.full_like(x, seed * 37 % 128)], -1)
    return Image.fromarray((noise + slopes).astype(np.uint8))


def save_pictures(folder, count, size=(20, 24), suffix="jpg"):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{number:04}.{suffix}" for number in range(count)]
    for number, path in enumerate(paths):
        picture(*size, seed=number).save(path)
    return paths


def as_pillow_does(path, crop, resize, interpolation="bilinear", mode="RGB"):
    """With the sizes and offsets of torchvision's Resize and CenterCrop."""
    with Image.open(path) as opened:
        image = ImageOps.exif_transpose(opened).convert(mode)
    if isinstance(resize, int):
        resize = [int(resize * side / min(image.size)) for side in reversed(image.size)]
    image = image.resize(resize[::-1], Image.Resampling[interpolation.upper()])
    top, left = (round((whole - part) / 2) for whole, part in zip(resize, crop, strict=True))
    return np.atleast_3d(image)[top : top + crop[0], left : left + crop[1]]


def array_of(model, folder, *arguments, device="cpu", status=0):
    output = model.with_name("rows.npy")
    keelrt("run", model, "--device", device, "--images", folder, "--output", output, *arguments, status=status)
    return np.load(output)


def pixels_of(folder, crop, *arguments, channels=3):
    model = save_echo(folder / "echo.onnx", image=(np.uint8, ["batch", *crop, channels]))
    return array_of(model, folder, *arguments)


def assert_like_pillow(actual, expected, name=""):
    difference = np.abs(actual.astype(int) - expected)
    assert difference.max() <= GREY_LEVELS, name
    assert difference.mean() < 0.1, name


def colours_model(folder):
    return save_model(folder / "colours.onnx", COLOURS)


@contextlib.contextmanager
def started(*arguments, **options):
    command = [BUILD / "bin/keelrt", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


class Lease:
    """Makes the kernel hold up whoever opens a file, as it does for a file server whose client has cached it."""

    def __init__(self, path):
        signal.signal(signal.SIGIO, signal.SIG_IGN)
        self.descriptor = os.open(path, os.O_RDWR)
        try:
            fcntl.fcntl(self.descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError as error:
            self.release()
            pytest.skip(f"this file system has no leases: {error}")

    def wait_for_reader(self):
        wait_until(lambda: fcntl.fcntl(self.descriptor, fcntl.F_GETLEASE) != fcntl.F_WRLCK)

    def release(self):
        os.close(self.descriptor)
