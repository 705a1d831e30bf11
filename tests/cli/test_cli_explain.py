"""The report of `keelrt explain`: its figures, its forms, and what it refuses."""

import itertools
import json
import os

import numpy as np
import pytest
from cli_support import BUILD, MISUSE, keelrt, refusal, save_model
from explain_support import DEVICES, RECORDED, explain, recorded, reread, save_layers, save_report


@pytest.mark.parametrize("device", DEVICES)
def test_steps_have_their_work_and_their_nodes(tmp_path, device):
    report = explain(save_layers(tmp_path / "layers.onnx", "rows"), "--shapes", "x:512x256", device=device)
    assert (report["kind"], report["format"]) == ("explain", 1)
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": [512, 256]}]
    steps = report["steps"]
    assert [step["kind"] for step in steps] == ["product"] * 3
    for step, name in zip(steps, ("first", "second", "third"), strict=True):
        assert f'"{name}" (MatMul)' in step["nodes"] and step["kernel"]
        assert (step["m"], step["n"], step["k"], step["calls"]) == (512, 256, 256, 1)
        assert (step["flops"], step["bytes"]) == (2 * 512 * 256 * 256, 4 * (2 * 512 * 256 + 256 * 256))
        ceilings = report["ceilings"]
        slower = max(step["flops"] / ceilings["float32_flops_per_second"], step["bytes"] / ceilings["bytes_per_second"])
        assert step["roofline_seconds"] == pytest.approx(slower)
    assert report["step_sum_seconds"] == pytest.approx(sum(step["seconds"] for step in steps))
    assert report["step_sum_seconds"] > 0
    assert (report["ceilings"]["pageable_upload_bytes_per_second"] > 0) == (device == "cuda")
    assert set(report) >= set(recorded()), "a key of format 1 is gone"


@pytest.mark.alone
@pytest.mark.parametrize("device", DEVICES)
def test_the_time_goes_to_the_step_that_does_the_work(tmp_path, device):
    """The heavy step lies past the first stretch of a GPU's timing."""
    chain = "\n".join(f"s{i + 1} = Softmax(s{i})" for i in range(20))
    graph = f"""g (float[1, 8] s0, float[768, 768] x) => (float[1, 8] last, float[768, 768] y) {{
        {chain}
        [heavy] y = MatMul(x, x)
        last = Softmax(s20)
    }}"""
    steps = explain(save_model(tmp_path / "g.onnx", graph), device=device, seconds=0.2)["steps"]
    assert len(steps) >= 22 and '"heavy"' in max(steps, key=lambda step: step["least_seconds"])["nodes"]


@pytest.mark.parametrize("device", DEVICES)
def test_a_loop_counts_its_calls(tmp_path, device):
    graph = """g (float[32, 32] x) => (float[32, 32] y) <int64 trips = {5}, bool yes = {1}> {
        y = Loop(trips, yes, x) <body = b (int64 i, bool go, float[32, 32] v) => (bool again, float[32, 32] w) {
            again = Identity(go)
            [inner] p = MatMul(v, x)
            w = Softmax(p)
        }>
    }"""
    steps = explain(save_model(tmp_path / "g.onnx", graph), device=device)["steps"]
    (inner,) = (step for step in steps if step["kind"] == "product")
    assert (inner["calls"], inner["flops"]) == (5, 5 * 2 * 32**3)
    assert any(step["kind"] == "control" for step in steps)


@pytest.mark.parametrize("device", DEVICES)
def test_strings_in_and_a_sequence_out(tmp_path, device):
    graph = """g (string[2] words) => (seq(float[1]) parts) {
        numbers = Cast <to = 1> (words)
        parts = SplitToSequence(numbers)
    }"""
    np.save(tmp_path / "words.npy", np.array(["1.5", "2"]))
    model = save_model(tmp_path / "g.onnx", graph)
    report = explain(model, "-i", tmp_path / "words.npy", "--pinned", device=device, seconds=0.02)
    assert "host" in [step["kind"] for step in report["steps"]]


def test_a_model_without_steps(tmp_path):
    model = save_model(tmp_path / "g.onnx", "g (float[2] x) => (float[2] y) { y = Identity(x) }")
    report = explain(model, "--html", tmp_path / "page.html")
    assert report["steps"] == [] and [part["name"] for part in report["breakdown"]] == ["outside"]


def test_format_1_still_reads_the_same(tmp_path):
    saved, again = recorded(), json.loads(keelrt("explain", RECORDED, "--json").stdout)
    assert reread(tmp_path, saved | {"a_later_key": [1]}) == again
    op_types = [step.pop("op_types") for step in again["steps"]]
    assert op_types[:2] == [["Conv", "Relu"], ["MaxPool"]]
    for key in ("model", "inputs", "ceilings", "seconds", "clocks", "run_seconds", "steps", "breakdown"):
        assert again[key] == saved[key], key
    assert again["healthy"] and again["summary"][-1] == "Nothing is wrong."


def test_the_terminal_opens_with_the_verdict():
    text = keelrt("explain", RECORDED).stdout
    opening = " ".join(text.split("\n\n")[0].split())
    assert opening.startswith("resnet50.onnx takes ") and opening.endswith("Nothing is wrong.")
    assert "Memory bandwidth limits it most" in opening
    steps = recorded()["steps"]
    first_row = text.split(f"The 10 longest of {len(steps)} steps\n")[1].splitlines()[1]
    assert max(steps, key=lambda step: step["seconds"])["kernel"] in first_row
    *rows, note = keelrt("explain", RECORDED, "--steps").stdout.split("Steps, in order\n")[1].splitlines()[1:]
    assert all(step["kernel"] in row for step, row in zip(steps, rows, strict=True))
    assert note.startswith("A step passes 100% if")


def test_names_cannot_drive_the_terminal(tmp_path):
    report = recorded()
    for step in report["steps"]:
        step["nodes"] = step["kernel"] = "\x1b[2J\x9b\n"
    report["model"] = report["device_name"] = "\x1b]0;title\x07"
    path = save_report(tmp_path / "report.json", report)
    for text in keelrt("explain", path).stdout, keelrt("compare", path, RECORDED).stdout:
        assert not {"\x1b", "\x9b", "\x07"} & set(text)


def test_the_trace_lays_the_steps_end_to_end(tmp_path):
    keelrt("explain", RECORDED, "--trace", tmp_path / "trace.json")
    slices = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    report = recorded()
    kernels = [event for event in slices if event["args"]]
    assert [(event["name"], event["args"]["nodes"]) for event in kernels] == [
        (step["kernel"], step["nodes"]) for step in report["steps"]
    ]
    durations = [event["dur"] for event in kernels]
    np.testing.assert_allclose(durations, [step["seconds"] * 1e6 for step in report["steps"]], atol=0.003)
    assert all(one["ts"] + one["dur"] <= other["ts"] for one, other in itertools.pairwise(slices))


@pytest.mark.parametrize("device", DEVICES)
def test_nvtx_ranges_name_the_steps(tmp_path, device):
    model = save_layers(tmp_path / "layers.onnx", 8)
    listening = os.environ | {"NVTX_INJECTION64_PATH": str(BUILD / "lib/libkeel_nvtx_listener.so")}

    def heard(**variables):
        lines = keelrt("run", model, "--device", device, env=listening | variables).stderr.splitlines()
        return [line for line in lines if line.startswith("NVTX ")]

    ranges = heard(KEELRT_NVTX="1")
    assert ranges[1::2] == ["NVTX pop"] * 3
    assert all(
        f'"{name}" (MatMul)' in line for name, line in zip(("first", "second", "third"), ranges[::2], strict=True)
    )
    assert heard() == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_reports_as_people_save_them(tmp_path, encoding):
    text = json.dumps(recorded() | {"model": "modèle 🙂.onnx"}, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    path = tmp_path / "mon rapport é.JSON"
    path.write_bytes(text.encode(encoding))
    assert keelrt("explain", path).stdout.startswith("modèle 🙂.onnx takes")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "has format 2, and this release reads format 1"),
        ({"kind": "estimate"}, "not a measured report"),
        ({"seconds": {}}, "seconds.resident is missing"),
        ({"ceilings": {"float32_flops_per_second": -1}}, "float32_flops_per_second is missing or not a positive"),
        ({"steps": [{"seconds": -1}]}, "step 1 of the report"),
        ({"steps": "many"}, "the report is damaged"),
        ({"machine_findings": [{"severity": "awful"}]}, "not a severity"),
    ],
)
def test_damaged_reports(tmp_path, change, message):
    path = save_report(tmp_path / "report.json", recorded() | change)
    for command in ("explain", path), ("compare", RECORDED, path):
        assert (said := refusal(*command)).startswith(str(path)) and message in said


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "report.json"
    for text, message in [
        (RECORDED.read_text()[:3000], "the report is damaged"),
        ('{"a":' * 100_000, "nested too deeply"),
        ("", "this is not JSON"),
    ]:
        path.write_text(text)
        assert message in refusal("compare", path, RECORDED)
    assert "this is not JSON" in refusal("compare", save_layers(tmp_path / "layers.onnx"), RECORDED)
    assert "absent.json" in refusal("compare", RECORDED, tmp_path / "absent.json")


def test_mistakes_show_before_anything_is_run_or_lost(tmp_path):
    model = save_layers(tmp_path / "layers.onnx")
    before = model.read_bytes()
    assert "would overwrite" in refusal("explain", model, "--html", model)
    assert model.read_bytes() == before
    assert "the same file" in refusal("explain", model, "--html", tmp_path / "a", "--trace", tmp_path / "a")
    assert "nowhere" in refusal("explain", model, "--trace", tmp_path / "nowhere/trace.json", "--seconds", 3600)
    assert "is a saved report" in refusal("explain", RECORDED, "--precision", "fp32")
    assert "--gap" in refusal("explain", model, "--gap", -1, status=MISUSE)


@pytest.mark.parametrize(
    ("bytes_share", "opening"),
    [(0.01, "Its kernels limit it more"), (1, "Memory bandwidth limits it most"), (2, "It runs from the caches")],
)
def test_a_ceiling_is_named_only_if_it_is_near(tmp_path, bytes_share, opening):
    report = recorded()
    report["steps"] = [{"kind": "region", "seconds": 1e-3, "bytes": bytes_share * 2.5e9}]
    assert reread(tmp_path, report)["summary"][1].startswith(opening)


def test_short_kernels_are_bound_by_latency_and_are_no_fault(tmp_path):
    """As the products of bert_base at batch 1 on an H100."""
    report = recorded()
    report["steps"] = [{"kind": "product", "operands": "f16", "seconds": 5e-6, "flops": 6e8, "bytes": 5.7e6}] * 48
    report["seconds"] |= {"resident": 250e-6, "first": 0}
    report = reread(tmp_path, report)
    assert report["summary"][1].startswith("Latency limits it most") and report["healthy"]
