"""Each limit of `run --images`, planted for real. A job names only one, so each test would show a false alarm."""

import os
import subprocess
import time

import numpy as np
from cli_support import keelrt, save_echo
from graphs import Graph
from images_support import Lease, colours_model, picture, save_pictures, started


def limit_in(log):
    return log.split("The limit was ")[1]


def large_job(folder):
    picture(900, 900).save(folder / "large.jpg", quality=95, progressive=True)
    for number in range(39):
        (folder / f"{number}.jpg").hardlink_to(folder / "large.jpg")
    return ["run", colours_model(folder), "--device", "cpu", "--images", folder]


def test_slow_storage(tmp_path):
    leases = [Lease(path) for path in save_pictures(tmp_path, 10)]
    with started("run", colours_model(tmp_path), "--device", "cpu", "--images", tmp_path, "--workers", 1) as process:
        for lease in leases:
            lease.wait_for_reader()
            time.sleep(0.05)
            lease.release()
        assert limit_in(process.stderr.read()).startswith("reading the files. Storage is slow")


def test_large_images(tmp_path):
    log = keelrt(*large_job(tmp_path), "--workers", 1).stderr
    assert limit_in(log).startswith("decoding the images")


def test_workers_that_compete_for_a_core(tmp_path):
    job = [*large_job(tmp_path), "--workers", 4]
    log = keelrt(*job, preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])).stderr
    assert "they compete for the processor" in limit_in(log)


def test_a_heavy_model(tmp_path):
    g = Graph()
    x = g.Conv(g.input("image", ["batch", 3, 64, 64]), g.weights(128, 3, 1, 1))
    for _ in range(4):
        x = g.Tanh(g.Conv(x, g.weights(128, 128, 5, 5, scale=0.02), pads=[2] * 4))
    (tmp_path / "heavy.onnx").write_bytes(g.model(g.GlobalAveragePool(x)).SerializeToString())
    save_pictures(tmp_path, 4)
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
