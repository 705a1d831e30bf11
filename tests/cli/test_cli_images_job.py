"""`run --images` as a job: its files, its rows, bad images, and going on after a kill."""

import csv
import io
import json
import os
import random
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli_support import BAD_IMAGES, FAILURE, MISUSE, assert_same, keelrt, refusal, save_echo, save_model
from graphs import Graph
from images_support import Lease, array_of, colours_model, picture, save_pictures, started, wait_until
from PIL import Image

TWO_OUTPUTS = """two (uint8[batch, 2, 2, 3] image) => (uint8[batch, 2, 2, 3] same, float[batch] infinite) {
    same = Identity(image)
    floats = Cast <to = 1> (image)
    sum = ReduceMax <axes = [1, 2, 3], keepdims = 0> (floats)
    huge = Exp(sum)
    infinite = Mul(huge, huge)
}"""
BRIGHT_PLACES = """bright (uint8[1, 4, 4, 3] image) => (int64[4, found] places) <uint8 limit = {127}> {
    is_bright = Greater(image, limit)
    places = NonZero(is_bright)
}"""


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "mes clichés"
    path.mkdir()
    return path


@pytest.fixture
def job(tmp_path, folder):
    return ["run", colours_model(tmp_path), "--device", "cpu", "--images", folder]


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_the_formats_agree_and_the_order_is_stable(tmp_path, folder, job):
    save_pictures(folder, 37)
    save_pictures(folder / "0017", 2)
    (folder / "0005.jpg").write_bytes(b"")
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.jpg"))
    array = array_of(job[1], folder, "--workers", 1, "--batch", 39, status=BAD_IMAGES)
    assert np.isnan(array).any(1).tolist() == [name == "0005.jpg" for name in names]
    errors = ["the file is empty" if name == "0005.jpg" else "" for name in names]
    assert table((tmp_path / "rows.files.csv").read_text()) == [
        {"file": name, "error": error} for name, error in zip(names, errors, strict=True)
    ]

    rows = table(keelrt(*job, "--workers", 7, "--batch", 2, status=BAD_IMAGES).stdout)
    assert [(row["file"], row["error"]) for row in rows] == list(zip(names, errors, strict=True))
    np.testing.assert_allclose([[float(row[f"mean_{i}"] or "nan") for i in range(3)] for row in rows], array, atol=1e-5)

    keelrt(*job, "-o", tmp_path / "ROWS.JSONL", "--workers", 3, "--batch", 5, status=BAD_IMAGES)
    lines = [json.loads(line) for line in (tmp_path / "ROWS.JSONL").read_text().splitlines()]
    assert lines.pop(5) == {"file": "0005.jpg", "error": "the file is empty"}
    np.testing.assert_allclose([line["outputs"]["mean"] for line in lines], np.delete(array, 5, 0), atol=1e-5)

    leaders = table(keelrt(*job, "--top", 2, status=BAD_IMAGES).stdout)[7]
    assert [int(leaders["class_0"]), int(leaders["class_1"])] == np.argsort(-array[7])[:2].tolist()
    assert float(leaders["score_0"]) == pytest.approx(array[7].max(), abs=1e-5)
    assert not [path for path in tmp_path.iterdir() if path.suffix in (".partial", ".resume")]


def test_several_outputs(tmp_path, folder):
    save_pictures(folder, 2)
    job = ["run", save_model(tmp_path / "two.onnx", TWO_OUTPUTS), "--device", "cpu", "--images", folder]
    same = array_of(job[1], folder, "--output-name", "same")
    line = keelrt(*job, "--format", "jsonl").stdout.splitlines()[1]
    assert json.loads(line)["outputs"] == {"same": same[1].tolist(), "infinite": None}
    assert list(table(keelrt(*job).stdout)[1].values()) == ["0001.jpg", *map(str, same[1].flat), "inf", ""]
    assert 'choose among "same", "infinite"' in refusal(*job, "-o", tmp_path / "both.npy")
    assert 'no output "other"' in refusal(*job, "--output-name", "other")


def test_rows_of_several_shapes_need_json_lines(tmp_path, folder):
    for name, level in (("dark", 0), ("light", 255)):
        picture(4, 4).point(lambda _, level=level: level).save(folder / f"{name}.png")
    job = ["run", save_model(tmp_path / "bright.onnx", BRIGHT_PLACES), "--device", "cpu", "--images", folder]
    lines = keelrt(*job, "--format", "jsonl").stdout.splitlines()
    assert [np.shape(json.loads(line)["outputs"]["places"]) for line in lines] == [(4, 0), (4, 48)]
    assert "only JSON Lines" in refusal(*job, "-o", tmp_path / "places.csv")
    assert not (tmp_path / "places.csv").exists()


def test_a_list_of_detections_is_not_taken_for_rows(tmp_path, folder):
    """Its length is that of the batch here, and it is even declared so."""
    graph = BRIGHT_PLACES.replace("[1, 4", "[n, 4").replace("[4, found] places", "[n, 4] found")
    model = save_model(tmp_path / "list.onnx", graph.replace("(is_bright)", "(is_bright) found = Transpose(places)"))
    for name, bright in (("a", 2), ("b", 0), ("c", 1)):
        Image.fromarray(np.uint8(255 * (np.arange(48) < bright)).reshape(4, 4, 3)).save(folder / f"{name}.png")
    job = ["run", model, "--device", "cpu", "--images", folder, "--format", "jsonl"]
    result = keelrt(*job)
    found = [json.loads(line)["outputs"]["found"] for line in result.stdout.splitlines()]
    assert found == [[[0, 0, 0, 0], [0, 0, 0, 1]], [], [[0, 0, 0, 0]]]
    assert "one at a time" in result.stderr and "--resize 4x4 to keep them" in result.stderr
    assert "the batch must be 1" in refusal(*job, "--batch", 3)


@pytest.mark.parametrize(
    ("step", "culprit"), [("scores = Softmax<axis = 0>(mean)", "Softmax"), ("scores = Squeeze(mean)", "Squeeze")]
)
def test_the_batch_never_changes_a_row(tmp_path, folder, step, culprit):
    body = f"floats = Cast<to = 1>(image) mean = ReduceMean<axes = [1, 2], keepdims = 0>(floats) {step}"
    model = save_model(
        tmp_path / "mixing.onnx", f"mixing (uint8[n, 4, 4, 3] image) => (float[n, 3] scores) {{ {body} }}"
    )
    save_pictures(folder, 5)
    alone, together = (keelrt("run", model, "--device", "cpu", "--images", folder, "--batch", n) for n in (1, 4))
    assert len(table(alone.stdout)) == 5 and together.stdout == alone.stdout
    assert "one at a time" in together.stderr and culprit in together.stderr


@pytest.mark.parametrize(
    ("step", "culprit"),
    [
        ("q, s, z = DynamicQuantizeLinear(mean) scores = DequantizeLinear(q, s, z)", "DynamicQuantizeLinear"),
        ("least = ReduceMin<keepdims = 0>(mean) scores = Sub(mean, least)", "ReduceMin"),
        ("shape = Constant<value_ints = [ROWS, -1]>() scores = Reshape(mean, shape)", None),
    ],
    ids=["a scale", "a minimum", "apart"],
)
def test_a_fixed_batch_gives_the_rows_of_a_batch_of_one(tmp_path, folder, step, culprit):
    def run(rows):
        body = f"floats = Cast<to = 1>(image) mean = ReduceMax<axes = [1, 2], keepdims = 0>(floats) {step}"
        text = f"fixed (uint8[ROWS, 4, 4, 3] image) => (float[ROWS, 3] scores) {{ {body} }}"
        model = save_model(tmp_path / "fixed.onnx", text.replace("ROWS", str(rows)))
        return keelrt("run", model, "--device", "cpu", "--images", folder)

    save_pictures(folder, 5)
    alone, together = run(1), run(3)
    assert len(table(alone.stdout)) == 5 and together.stdout == alone.stdout
    assert (f"({culprit})" if culprit else "in batches of 3") in together.stderr


def test_names_stay_text(folder, job):
    names = ['a "b", c.jpg', "=1+1.jpg", "line\nbreak.jpg", "été \\.JPG"]
    for name in names:
        picture(9, 9).save(folder / name)
    assert [row["file"] for row in table(keelrt(*job).stdout)] == ["./=1+1.jpg", *sorted(names)[1:]]
    picture(9, 9).save(folder / os.fsdecode(b"\xff.jpg"))
    lines = keelrt(*job, "--format", "jsonl").stdout.splitlines()
    assert [json.loads(line)["file"] for line in lines] == [*sorted(names), "\udcff.jpg"]


def test_strays_are_counted_and_links_followed(tmp_path, folder, job):
    save_pictures(folder, 1)
    save_pictures(tmp_path / "elsewhere", 1)
    save_pictures(folder / ".thumbnails", 1)
    (folder / "linked").symlink_to(tmp_path / "elsewhere")
    (folder / "loop").symlink_to(folder)
    for name in ("Thumbs.db", "._0000.jpg", "a.heic", "b.HEIC"):
        (folder / name).write_text("stray")
    result = keelrt(*job)
    assert [row["file"] for row in table(result.stdout)] == ["0000.jpg", "linked/0000.jpg"]
    assert "Passed over 5 other files (1 .db, 2 .heic, 2 hidden)" in result.stderr


def encoded(kind, size=(64, 64), **options):
    file = io.BytesIO()
    picture(*size).save(file, kind, **options)
    return file.getvalue()


def test_bad_images_are_reported_and_the_job_goes_on(folder, job):
    jpeg, png, tall = encoded("JPEG"), encoded("PNG"), encoded("JPEG", (400, 32))
    progressive = encoded("JPEG", progressive=True)
    sizes = jpeg.index(b"\xff\xc0") + 5
    files = {
        "good.jpg": (jpeg, ""),
        "no last marker.jpg": (jpeg[:-2], ""),
        "trailer.jpg": (jpeg + b"a phone's video", ""),
        "half.jpg": (jpeg[: len(jpeg) // 2], "truncated"),
        "cut below the crop.jpg": (tall[:-300], "truncated"),
        "lost scans.jpg": (progressive[: progressive.rindex(b"\xff\xda")], "truncated"),
        "hole.jpg": (jpeg[:900] + jpeg[1500:], "premature end"),
        "bomb.jpg": (jpeg[:sizes] + b"\xff\x00\xff\x00" + jpeg[sizes + 4 :], "too large: 65280x65280"),
        "page.jpg": (b"<html>404</html>", "not a JPEG, PNG, WebP, TIFF or BMP"),
        "half.png": (png[: len(png) // 2], "truncated"),
        "flipped.png": (png[:99] + bytes([png[99] ^ 1]) + png[100:], "cannot be decoded"),
    }
    for name, (data, _) in files.items():
        (folder / name).write_bytes(data)
    os.mkfifo(folder / "pipe.jpg")
    (folder / "dangling.jpg").symlink_to("nothing")
    with (folder / "vast.jpg").open("wb") as sparse:
        sparse.truncate(3 << 30)
    reasons = {name: reason for name, (_, reason) in files.items()}
    reasons |= {"pipe.jpg": "not a plain file", "dangling.jpg": "No such file", "vast.jpg": "too large: 3.0 GiB"}

    result = keelrt(*job, status=BAD_IMAGES)
    rows = {row["file"]: row for row in table(result.stdout)}
    assert rows.keys() == reasons.keys()
    for name, reason in reasons.items():
        if reason:
            assert reason in rows[name]["error"] and rows[name]["mean_0"] == "", name
            assert f"{name}: {rows[name]['error']}" in result.stderr
        else:
            assert rows[name] == rows["good.jpg"] | {"file": name}
    assert "11 of 14 images could not be read" in result.stderr
    earlier = folder / "rows.csv"
    earlier.write_text("earlier results")
    assert "no image could be read" in refusal(*job, "--max-pixels", 100, "-o", earlier)
    assert [path.read_text() for path in folder.glob("rows*")] == ["earlier results"]


def test_damaged_files_each_get_a_row(folder, job):
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0"
    seeds = [encoded("JPEG", (20, 37), exif=exif, progressive=kind) for kind in (False, True)] + [
        encoded("PNG", (9, 9))
    ]
    chance = random.Random(0)
    for number in range(900):
        data = bytearray(seeds[number % 3])
        for _ in range(chance.randint(1, 4)):
            data[chance.randrange(chance.choice([60, 250, len(data)])) % len(data)] = chance.randrange(256)
        (folder / f"{number}.jpg").write_bytes(data)
    rows = table(keelrt(*job, "--max-pixels", 1_000_000, status=BAD_IMAGES).stdout)
    assert len(rows) == 900
    assert all(bool(row["error"]) != bool(row["mean_0"]) for row in rows)
    assert {bool(row["error"]) for row in rows} == {False, True}


def limit_files():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))


def kill_at(job, output, image, rows):
    """Holds the job up at an image, and kills it once that many rows are recorded."""
    record = output.with_name(output.name + ".resume")
    lease = Lease(image)
    with started(*job, "-o", output) as process:
        wait_until(lambda: record.exists() and json.loads(record.read_text())["progress"]["rows"] == rows)
        assert "another process is writing it" in refusal(*job, "-o", output)
        process.kill()
    lease.release()
    assert not output.exists()


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "npy"])
def test_kills_lose_and_repeat_no_row(tmp_path, folder, job, suffix):
    paths = save_pictures(folder, 30)
    paths[2].write_bytes(b"")
    job += ["--batch", 4]
    keelrt(*job, "-o", tmp_path / f"whole.{suffix}", status=BAD_IMAGES)
    output = tmp_path / f"killed.{suffix}"
    for image, rows in ((9, 8), (22, 20)):
        kill_at(job, output, paths[image], rows)
        for partial in tmp_path.glob("*.partial"):
            partial.write_bytes(partial.read_bytes() + b"half a row, written after the record")
    log = keelrt(*job, "-o", output, status=BAD_IMAGES).stderr
    assert "Resuming after 20 of 30" in log and "Ran 10 images" in log and "1 of 30 images could not be read" in log
    assert [path.read_bytes() for path in sorted(tmp_path.glob("killed*"))] == [
        path.read_bytes() for path in sorted(tmp_path.glob("whole*"))
    ]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "npy"])
@pytest.mark.parametrize("added", [["zz.jpg"], ["0003 b.webp", '!"a",\n.jpg', "=z.jpg"]], ids=["after", "among"])
def test_photos_that_are_added_meanwhile_get_their_rows_in_order(tmp_path, folder, job, suffix, added):
    paths = save_pictures(folder, 20)
    picture(9, 9).save(folder / '0001, "b"\n.jpg')
    job += ["--batch", 1, "--workers", 1]
    output = tmp_path / f"killed.{suffix}"
    kill_at(job, output, paths[6], 7)
    for seed, name in enumerate(added):
        picture(20, 20, seed).save(folder / name)
    kill_at(job, output, paths[12], 13 + sum(name < "0012" for name in added))
    paths[-1].unlink()
    save_pictures(folder / "0000", len(added) - 1)
    assert "Resuming after" in keelrt(*job, "-o", output).stderr
    keelrt(*job, "-o", tmp_path / f"whole.{suffix}")
    assert [path.read_bytes() for path in sorted(tmp_path.glob("killed*"))] == [
        path.read_bytes() for path in sorted(tmp_path.glob("whole*"))
    ]


def classes_model(folder, name, number):
    return save_model(
        folder / "classes.onnx",
        f"""classes (float[batch, 3, 16, 16] image) => ({name}[batch, 1] class) {{
            mean = ReduceMean <axes = [2, 3], keepdims = 0> (image)
            best = ArgMax <axis = 1> (mean)
            class = Cast <to = {number}> (best)
        }}""",
    )


@pytest.mark.parametrize(
    ("name", "number", "saved", "mark"),
    [("int64", 7, "i8", -(2**63)), ("int32", 6, "i4", -(2**31)), ("uint8", 2, "u1", 255), ("bool", 9, "i1", -128)],
)
def test_a_failed_image_is_no_class(tmp_path, folder, name, number, saved, mark):
    for file, colour in (("a.png", "red"), ("c.png", "lime")):
        Image.new("RGB", (20, 20), colour).save(folder / file)
    model = classes_model(tmp_path, name, number)
    assert array_of(model, folder).dtype == name
    (folder / "b.png").write_bytes(b"damaged")
    assert_same(array_of(model, folder, status=BAD_IMAGES), np.array([[0], [mark], [1]], saved))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "npy"])
def test_a_job_that_release_0_1_0_left_unfinished(tmp_path, suffix):
    """That release was killed after four of these six photos. The second failed, and its row of the array is 0."""
    shutil.unpack_archive(Path(__file__).parent / "fixtures/unfinished-job-format1.tar.gz", tmp_path, filter="data")
    Image.new("RGB", (20, 20), "blue").save(tmp_path / "photos/c.webp")
    (tmp_path / "photos/j.png").unlink()
    output = tmp_path / f"old.{suffix}"
    job = ["run", tmp_path / "classes.onnx", "--device", "cpu", "--images", tmp_path / "photos", "-o", output]
    assert "Resuming after 4 of 6" in keelrt(*job, status=BAD_IMAGES).stderr
    if suffix == "jsonl":
        rows = [json.loads(line) for line in output.read_text().splitlines()]
        assert [row.get("outputs") for row in rows] == [{"class": [0]}, None, *({"class": [n]} for n in (2, 1, 2, 1))]
    elif suffix == "csv":
        rows = table(output.read_text())
        assert [row["class"] for row in rows] == ["0", "", "2", "1", "2", "1"]
    else:
        rows = table((tmp_path / "old.files.csv").read_text())
        assert np.load(output).ravel().tolist() == [0, -(2**63), 2, 1, 2, 1]
    names = ["=a.png", 'b, "c".png', "c.webp", "d é.png", "f.png", "h.png"]
    assert [row["file"].removeprefix("./") for row in rows] == names
    assert [row["file"] for row in rows if row.get("error")] == [names[1]]


def test_a_full_disk_during_the_final_ordering_loses_nothing(tmp_path, folder):
    paths = save_pictures(folder, 6)
    model = save_echo(tmp_path / "echo.onnx", image=(np.uint8, ["batch", 16, 16, 3]))
    job = ["run", model, "--device", "cpu", "--images", folder, "--batch", 1, "--workers", 1]
    output, names = tmp_path / "out.npy", tmp_path / "out.files.csv"
    kill_at(job, output, paths[4], 4)
    picture(20, 20).save(folder / "0000 first.jpg")
    lease = Lease(paths[5])
    with started(*job, "-o", output) as process:
        lease.wait_for_reader()
        output.mkdir()
        lease.release()
        assert process.wait() == FAILURE
    output.rmdir()
    names.write_text("file,error\nearlier.jpg,\n")
    assert "cannot write it" in refusal(*job, "-o", output, preexec_fn=limit_files)
    assert names.read_text() == "file,error\nearlier.jpg,\n" and not output.exists()
    assert "Resuming after 7 of 7" in keelrt(*job, "-o", output).stderr
    assert_same(np.load(output), array_of(model, folder))
    assert names.read_text() == (tmp_path / "rows.files.csv").read_text()


@pytest.mark.parametrize("name", ["rows.files.csv", "rows.files.csv.partial", "rows.npy.partial", "rows.npy.resume"])
def test_a_side_file_that_is_not_ours_is_left_alone(tmp_path, folder, job, name):
    save_pictures(folder, 1)
    (tmp_path / name).write_text("file,label\ncat.jpg,3\n")
    assert f"{name} exists and was not written by KeelRT" in refusal(*job, "-o", tmp_path / "rows.npy", "--restart")
    assert [path.read_text() for path in tmp_path.glob("rows*")] == ["file,label\ncat.jpg,3\n"]


def test_another_job_is_not_resumed(tmp_path, folder, job):
    paths = save_pictures(folder, 12)
    job += ["--batch", 4]
    output = tmp_path / "rows.csv"
    kill_at(job, output, paths[9], 8)
    assert "other settings" in refusal(*job, "-o", output, "--mean", 0)
    picture(40, 40).save(paths[3])
    assert "images were changed among the 8" in refusal(*job, "-o", output)
    paths[3].unlink()
    assert "images were removed among the 8" in refusal(*job, "-o", output)
    assert len(table((tmp_path / "rows.csv.partial").read_text())) == 8
    keelrt(*job, "-o", output, "--restart")
    assert output.read_text() == keelrt(*job).stdout


def test_new_external_weights_are_another_job(tmp_path, folder):
    paths = save_pictures(folder, 12)
    g = Graph()
    model = g.model(g.Flatten(g.Conv(g.input("image", [None, 3, 16, 16]), g.weights(2, 3, 16, 16))))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    job = ["run", tmp_path / "m.onnx", "--device", "cpu", "--images", folder, "--batch", 4]
    kill_at(job, tmp_path / "rows.csv", paths[9], 8)
    (tmp_path / "weights").write_bytes(bytes((tmp_path / "weights").stat().st_size))
    assert "another model" in refusal(*job, "-o", tmp_path / "rows.csv")


def test_a_lost_disk_stops_the_job_and_blames_no_image(tmp_path, folder, job):
    lease = Lease(save_pictures(folder, 12)[5])
    output = tmp_path / "rows.csv"
    with started(*job, "-o", output, "--batch", 2, "--workers", 1) as process:
        lease.wait_for_reader()
        wait_until((tmp_path / "rows.csv.resume").exists)
        folder.rename(tmp_path / "away")
        lease.release()
        assert "0006.jpg: cannot open it" in process.stderr.read() and process.wait() == FAILURE
    (tmp_path / "away").rename(folder)
    assert "Resuming after" in keelrt(*job, "-o", output).stderr
    assert [row["error"] for row in table(output.read_text())] == [""] * 12


def test_results_that_cannot_take_their_place_are_kept_for_the_next_run(tmp_path, folder, job):
    lease = Lease(save_pictures(folder, 3)[0])
    output = tmp_path / "rows.csv"
    with started(*job, "-o", output) as process:
        lease.wait_for_reader()
        output.mkdir()
        lease.release()
        assert "not a plain file" in process.stderr.read() and process.wait() == FAILURE
    output.rmdir()
    assert "Resuming after 3 of 3" in keelrt(*job, "-o", output).stderr
    assert [row["error"] for row in table(output.read_text())] == [""] * 3


def test_large_images_take_turns(folder, job):
    """Four claim 100 megapixels each, of which two fit at once; each must give its share back, though it fails."""
    jpeg = encoded("JPEG")
    sizes = jpeg.index(b"\xff\xc0") + 5
    for number in range(4):
        (folder / f"{number}.jpg").write_bytes(jpeg[:sizes] + 2 * (10_000).to_bytes(2) + jpeg[sizes + 4 :])
    Image.new("L", (4200, 4200), 255).save(folder / "white.jpg")
    rows = table(keelrt(*job, "--workers", 3, "--mean", 0, "--std", 1, status=BAD_IMAGES).stdout)
    assert [bool(row["error"]) for row in rows] == [True] * 4 + [False]
    assert float(rows[4]["mean_0"]) == pytest.approx(1)


def test_a_full_disk_leaves_no_half_of_a_file(tmp_path, folder, job):
    save_pictures(folder, 40)
    output = tmp_path / "rows.csv"
    output.write_text("earlier results")
    assert "cannot write it" in refusal(*job, "-o", output, preexec_fn=limit_files)
    assert output.read_text() == "earlier results"


def test_progress_bar(tmp_path, folder, job):
    save_pictures(folder, 3)
    assert "100% 3/3" in keelrt(*job, "-o", tmp_path / "rows.csv", "--progress").stderr
    assert "100% 3/3" not in keelrt(*job, "-o", tmp_path / "rows.csv").stderr


def test_mistakes(tmp_path, folder, job):
    (folder / "notes.txt").touch()
    assert "no JPEG, PNG, WebP, TIFF or BMP file" in refusal(*job) and "1 .txt" in refusal(*job)
    assert "cannot list the folder" in refusal(*job[:-1], tmp_path / "missing")
    assert "must end in .csv, .jsonl or .npy" in refusal(*job, "-o", "rows.npz")
    assert "there is no folder" in refusal(*job, "-o", tmp_path / "missing/rows.csv")
    assert "requires --images" in refusal(*job[:-2], "--batch", 5, status=MISUSE)
    save_pictures(folder, 1)
    assert "would overwrite the model" in refusal(*job, "-o", job[1], "--format", "csv")
    assert "--top is 4" in refusal(*job, "--top", 4)
