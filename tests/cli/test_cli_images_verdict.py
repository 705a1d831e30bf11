"""Each limit of `run --images`, planted for real. A job names only one, so each test would show a false alarm."""

import subprocess
import time

import numpy as np
from cli_support import keelrt, save_echo
from graphs import Graph
from images_support import Lease, colours_model, picture, save_pictures, started


def limit_in(log):
    return log.split("The limit was ")[1]


def copies(path, count):
    for number in range(count):
        path.with_stem(str(number)).hardlink_to(path)


def test_slow_storage(tmp_path):
    leases = [Lease(path) for path in save_pictures(tmp_path, 10)]
    with started("run", colours_model(tmp_path), "--device", "cpu", "--images", tmp_path, "--workers", 1) as process:
        for lease in leases:
            lease.wait_for_reader()
            time.sleep(0.05)
            lease.release()
        assert limit_in(process.stderr.read()).startswith("reading the files. Storage is slow")


def test_large_images(tmp_path):
    picture(900, 900).save(tmp_path / "large.jpg", quality=95, progressive=True)
    copies(tmp_path / "large.jpg", 15)
    log = keelrt("run", colours_model(tmp_path), "--device", "cpu", "--images", tmp_path, "--workers", 1).stderr
    assert limit_in(log).startswith("decoding the images")


def test_a_heavy_model(tmp_path):
    g = Graph()
    x = g.Conv(g.input("image", ["batch", 3, 64, 64]), g.weights(128, 3, 1, 1))
    for _ in range(4):
        x = g.Tanh(g.Conv(x, g.weights(128, 128, 5, 5, scale=0.02), pads=[2] * 4))
    (tmp_path / "heavy.onnx").write_bytes(g.model(g.GlobalAveragePool(x)).SerializeToString())
    save_pictures(tmp_path, 3)
    log = keelrt("run", tmp_path / "heavy.onnx", "--device", "cpu", "--threads", 1, "--images", tmp_path).stderr
    assert limit_in(log).startswith("the model")


def test_a_slow_reader_of_the_rows(tmp_path):
    save_pictures(tmp_path, 10)
    model = save_echo(tmp_path / "echo.onnx", image=(np.uint8, ["batch", 80, 80, 3]))
    with started(
        "run", model, "--device", "cpu", "--images", tmp_path, "--batch", 1, stdout=subprocess.PIPE
    ) as process:
        while process.stdout.read(50_000):
            time.sleep(0.03)
        assert limit_in(process.stderr.read()).startswith("writing the rows")
