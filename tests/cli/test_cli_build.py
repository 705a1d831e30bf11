"""`keelrt build`, and engine files wherever a model goes."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli_support import AFFINE, AFFINE_WEIGHTS, MISUSE, assert_same, keelrt, outputs_of, refusal, save_model

FIXTURES = Path(__file__).parent / "fixtures"
PROFILE = ["--min-shapes", "x:1x3", "--opt-shapes", "x:4x3", "--max-shapes", "x:8x3"]


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "modèle un.onnx", AFFINE)


def build(model, *flags, device="cpu", name="engine.plan"):
    engine = model.with_name(name)
    return engine, keelrt("build", model, "-o", engine, "--device", device, *flags).stderr


def assert_affine(engine, batch, device="cpu"):
    x = np.arange(batch * 3, dtype=np.float32).reshape(batch, 3) % 7
    np.savez(engine.with_name("inputs.npz"), x=x, shift=np.ones_like(x))
    outputs = outputs_of(engine, "-i", engine.with_name("inputs.npz"), device=device)
    assert_same(outputs["y"], (x + 1) @ AFFINE_WEIGHTS)


def counts(log):
    match = re.search(r"(\d+) kernel sizes tuned \((\d+) timed", log)
    return int(match[1]), int(match[2])


@pytest.mark.parametrize("contents", [b"ftrt" + bytes(99), b"x"])
def test_the_default_output_replaces_only_our_own_file(model, contents):
    engine = model.with_suffix(".plan")
    engine.write_bytes(contents)
    assert "was not written by KeelRT" in refusal("build", model, "--device", "cpu")
    assert engine.read_bytes() == contents
    build(model, name=engine.name)
    for source in (model, engine):
        keelrt("build", source, "--device", "cpu")
    assert_affine(engine, 2)


def test_an_engine_runs_inside_and_outside_its_profile_without_its_model(model):
    engine, _ = build(model, *PROFILE)
    model.unlink()
    for batch in (1, 5, 50):
        assert_affine(engine, batch)
    run = keelrt("run", engine, "--device", "cpu")
    assert "Input x: float32 4x3" in run.stderr and "Input shift: float32 4x3" in run.stderr
    assert "keelrt:" not in run.stderr
    assert "matmul" in keelrt("dump", engine, "--device", "cpu").stdout


def test_the_engine_is_named_after_the_model(model):
    assert "modèle un.plan" in keelrt("build", model, "--device", "cpu").stdout
    assert_affine(model.with_suffix(".plan"), 2)


def test_external_data_goes_into_the_engine(model):
    loaded = onnx.load(model)
    loaded.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(AFFINE_WEIGHTS, "w"))
    onnx.save(loaded, model, save_as_external_data=True, location="weights.bin", size_threshold=0)
    engine, _ = build(model)
    model.with_name("weights.bin").unlink()
    assert_affine(engine, 2)


def test_naming_an_input_again_adds_a_profile(model):
    engine, _ = build(model, "--min-shapes", "x:1x3,x:16x3", "--max-shapes", "x:8x3", "--max-shapes", "x:64x3")
    listing = keelrt(
        "trtexec", f"--loadEngine={engine}", "--device=cpu", "--dumpOptimizationProfile", "--skipInference"
    )
    assert "x (profile 0): min=1x3, opt=8x3, max=8x3" in listing.stdout
    assert "x (profile 1): min=16x3, opt=64x3, max=64x3" in listing.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--shapes", "image:1x3"], 'names "image", but the model has no such input; it has "x", "shift"'),
        (["--shapes", "x:1x4"], 'gives the input "x" the shape 1x4; the model declares batch x 3'),
        (["--min-shapes", "x:8x3", "--max-shapes", "x:2x3"], "min <= opt <= max"),
        (["--min-shapes", "x:1", "--max-shapes", "x:2x3"], "the same number of axes"),
        (["--opt-shapes", "x:axb"], '--opt-shapes: "a"'),
        (["--workspace", "lots"], '--workspace: "lots" is not a size'),
        (["--workspace", "-1"], "is not a size"),
        (["--node-precision", "absent*:fp32"], '"absent*", but no node has such a name'),
        (["--node-precision", "the_product:fp12"], 'the precision "fp12" is unknown'),
        (["--node-precision", "the_product"], "names no precision"),
        (["--timing-cache", "no/such/folder/cache"], "there is no folder"),
    ],
)
def test_bad_options_are_refused_and_leave_the_old_engine(model, flags, message):
    engine = model.with_name("engine.plan")
    engine.write_text("old")
    assert message in refusal("build", model, "-o", engine, "--device", "cpu", *flags)
    assert engine.read_text() == "old"


def test_nothing_is_overwritten_by_mistake(model):
    before = model.read_bytes()
    assert "cannot end in .onnx" in refusal("build", model, "-o", model)
    assert "it is a model" in refusal("build", model, "--timing-cache", model)
    assert "both" in refusal("build", model, "--timing-cache", model.with_suffix(".plan"))
    assert "from 0 to 5" in refusal("build", model, "--level", 6, status=MISUSE)
    assert model.read_bytes() == before and list(model.parent.iterdir()) == [model]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-10], "but its header says"),
        (lambda data: data[:20], "it ends inside its header"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "its checksum does not match"),
    ],
)
def test_a_damaged_engine_is_refused_by_name(model, damage, message):
    engine, _ = build(model)
    engine.write_bytes(damage(engine.read_bytes()))
    text = refusal("run", engine)
    assert text.startswith(f"{engine}: this engine file is damaged") and message in text


def test_a_foreign_timing_cache_is_left_alone(model):
    cache, ours = model.with_name("timings"), model.with_name("timings.keelrt")
    cache.write_text("someone else's")
    assert f"left alone and {ours.name} is used" in build(model, "--timing-cache", cache)[1]
    ours.write_bytes(ours.read_bytes()[:5])
    assert re.search(r"timings\.keelrt: .*being rebuilt", build(model, "--timing-cache", cache)[1])
    assert "a timing cache of KeelRT" in refusal("run", ours)
    assert cache.read_text() == "someone else's" and set(model.parent.glob("timings*")) == {cache, ours}


def test_builds_at_once_leave_one_whole_engine(model):
    cache = model.with_name("timings")
    with ThreadPoolExecutor(4) as pool:
        logs = list(pool.map(lambda n: build(model, "--shapes", f"x:{n}x3", "--timing-cache", cache)[1], range(1, 5)))
    assert not any("keelrt:" in log for log in logs)
    assert {path.name for path in model.parent.iterdir()} == {model.name, "engine.plan", "timings"}
    assert_affine(model.with_name("engine.plan"), 3)


def test_the_progress_bar_is_only_for_terminals_unless_asked_for(model):
    assert "%" not in build(model)[1]
    assert "[############################] 100% done" in build(model, "--progress")[1]


def test_node_precisions_and_the_precision_stay_with_the_engine(tmp_path):
    layers = """layers (float[n, 8] x, float[8, 8] w) => (float[n, 8] y) {
        [first] a = MatMul(x, w)
        [second] b = MatMul(a, w)
        [third] y = MatMul(b, w)
    }"""
    model = save_model(tmp_path / "layers.onnx", layers)
    engine, _ = build(model, "--precision", "fp16", "--node-precision", "*d:bf16,sec*:FP32")
    types = lambda *flags: re.findall(r"\) matmul (\w+)", keelrt("dump", engine, "--device", "cuda", *flags).stdout)  # noqa: E731
    assert types() == ["float16", "float32", "bfloat16"]
    assert types("--precision", "fp32") == ["float32", "float32", "bfloat16"]


def test_the_files_of_format_1_still_open(tmp_path):
    """They were made for another device, with external data. Never make them again."""
    engine, cache = (Path(shutil.copy(FIXTURES / name, tmp_path)) for name in ("format1.plan", "format1.timings"))
    assert_affine(engine, 3)
    log = keelrt("run", engine, "--device", "cpu").stderr
    assert re.search(
        r"built for simulated GPU \(simulated kernels, fp16, KeelRT 0.1.0\), so on .* it runs untuned", log
    )
    assert "Input x: float32 4x3" in log

    # What follows the cache's header is its one set of records, which the engine file holds too.
    records = cache.read_bytes()[35:]
    assert records.count(b"simulated gemm") == 4 and records in engine.read_bytes()
    rebuilt, log = build(engine, "--timing-cache", cache, name="rebuilt.plan")
    assert "damaged" not in log and records in cache.read_bytes()
    assert "untuned" not in keelrt("run", rebuilt, "--device", "cpu").stderr
    assert records in rebuilt.read_bytes()


@pytest.mark.gpu
def test_tuning_records_serve_the_engine_and_the_next_build(model):
    cache = model.with_name("timings")
    flags = [*PROFILE, "--precision", "fp16", "--timing-cache", cache]
    assert counts(build(model, *flags, device="cuda")[1]) == (4, 4)
    engine, log = build(model, *flags, device="cuda")
    assert counts(log) == (4, 0)
    assert counts(build(engine, "--level", 4, device="cuda", name="again.plan")[1]) == (4, 4)
    assert "no kernel was tuned" in build(model, *PROFILE, "--level", 0, device="cuda", name="quick.plan")[1]

    for batch in (1, 3, 8, 50):
        assert_affine(engine, batch, "cuda")
    report = keelrt("bench", engine, "--device", "cuda", "--runs", 1, "--warm-up", 0, "--json")
    assert json.loads(report.stdout)["precision"] == "fp16" and "keelrt:" not in report.stderr
    assert "untuned" in keelrt("run", engine, "--device", "cuda", "--precision", "fp32").stderr
    assert "untuned" in keelrt("run", engine, "--device", "cpu").stderr


@pytest.mark.gpu
def test_the_workspace_limit_takes_one_line(tmp_path):
    model = save_model(
        tmp_path / "m.onnx", "m (float[n, 4096] x, float[4096, 8] w) => (float[n, 8] y) { y = MatMul(x, w) }"
    )
    _, log = build(model, "--min-shapes", "x:1x4096", "--max-shapes", "x:4x4096", "--workspace", "0", device="cuda")
    assert len(re.findall(r"the workspace limit of 0 B skipped \d+ tactics; .*(would have|lose nothing)", log)) == 1


@pytest.mark.gpu
def test_a_profile_that_the_model_cannot_run_is_an_error(tmp_path):
    model = save_model(tmp_path / "m.onnx", "m (float[n, k] x, float[8, 8] w) => (float[n, 8] y) { y = MatMul(x, w) }")
    assert '"x" 2x5' in refusal("build", model, "--device", "cuda", "--shapes", "x:2x5")
