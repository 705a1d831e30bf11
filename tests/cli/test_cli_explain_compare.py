"""`keelrt compare`, on a saved report and a twin in which one thing is changed, and on real runs."""

import json

import pytest
from cli_support import keelrt
from explain_support import RECORDED, explain, recorded, save_layers, save_report


def compared(folder, first, second):
    paths = save_report(folder / "a.json", first), save_report(folder / "b.json", second)
    result = json.loads(keelrt("compare", *paths, "--json").stdout)
    causes = {cause["cause"]: cause["seconds"] for cause in result["causes"]}
    causes["unexplained"] = result["unexplained_seconds"]
    assert sum(causes.values()) == pytest.approx(result["difference_seconds"], abs=1e-12)
    return causes


def slow_down(report, factor, which):
    """Makes the chosen steps' work take longer, and returns by how much the run grows."""
    added = 0
    for step in filter(which, report["steps"]):
        more = max(step["seconds"] - report["ceilings"]["launch_seconds"], 0) * (factor - 1)
        step["seconds"] += more
        added += more
    report["seconds"]["resident"] += added
    return added


def bound_by(bound):
    """The recorded run, with every step's work of one kind."""
    report = recorded()
    report["steps"] = [step | {"bytes" if bound == "arithmetic" else "flops": 0} for step in report["steps"]]
    key, ceiling = ("flops", "half_flops_per_second") if bound == "arithmetic" else ("bytes", "bytes_per_second")
    least = 8 * report["ceilings"]["launch_seconds"] * report["ceilings"][ceiling]
    report["steps"] = [step for step in report["steps"] if step[key] > least and step["operands"]]
    return report


def only(causes, name, seconds):
    assert causes.pop(name) == pytest.approx(seconds, rel=1e-6) and seconds != 0
    assert causes == pytest.approx(dict.fromkeys(causes, 0), abs=1e-12)


@pytest.mark.parametrize(
    ("bound", "ceiling", "cause"),
    [("arithmetic", "half_flops_per_second", "arithmetic"), ("memory", "bytes_per_second", "bandwidth")],
)
def test_a_lower_ceiling(tmp_path, bound, ceiling, cause):
    other = bound_by(bound) | {"device_name": "another card"}
    other["ceilings"][ceiling] /= 2
    added = slow_down(other, 2, bool)
    only(compared(tmp_path, bound_by(bound), other), cause, added)
    only(compared(tmp_path, other, bound_by(bound)), cause, -added)


def test_a_lower_clock(tmp_path):
    other = bound_by("arithmetic")
    other["clocks"]["under_load"]["sm_mhz"] /= 2
    added = slow_down(other, 2, bool)
    only(compared(tmp_path, bound_by("arithmetic"), other), "clocks", added)


def test_copies(tmp_path):
    times = recorded()["seconds"]
    causes = compared(tmp_path, recorded(), recorded() | {"copies": "pageable"})
    only(causes, "copies", times["pageable"] - times["resident"])


def test_dearer_launches(tmp_path):
    other = bound_by("memory")
    for step in other["steps"]:
        step["seconds"] += 1e-6
    other["ceilings"]["launch_seconds"] += 1e-6
    other["ceilings"]["round_trip_seconds"] += 50e-6
    added = len(other["steps"]) * 1e-6 + 50e-6
    other["seconds"]["resident"] += added
    only(compared(tmp_path, bound_by("memory"), other), "launches", added)


def test_other_kernels_and_no_reason(tmp_path):
    other = recorded()
    added = slow_down(other, 3, lambda step: step is other["steps"][5])
    only(compared(tmp_path, recorded(), other), "unexplained", added)
    other["steps"][5]["kernel"] = "a slower one"
    only(compared(tmp_path, recorded(), other), "kernels", added)


def test_a_larger_input(tmp_path):
    other = bound_by("memory")
    other["inputs"][0]["shape"][0] *= 4
    for step in other["steps"]:
        step["bytes"] *= 4
    added = slow_down(other, 4, bool)
    only(compared(tmp_path, bound_by("memory"), other), "input", added)


def test_a_slightly_larger_input_does_not_excuse_a_much_longer_run(tmp_path):
    other = recorded()
    other["inputs"][0]["shape"][0] += 1
    for step in other["steps"]:
        step |= {"flops": step["flops"] * 33 / 32, "bytes": step["bytes"] * 33 / 32}
    added = slow_down(other, 3, bool)
    causes = compared(tmp_path, recorded(), other)
    assert 0 < causes["input"] < 0.03 * added and causes["unexplained"] > 0.97 * added
    assert "1.03 times the size" in keelrt("compare", tmp_path / "a.json", tmp_path / "b.json").stdout


def test_another_model(tmp_path):
    other = recorded()
    other["traits"]["weights"] //= 4
    for step in other["steps"]:
        step["nodes"] += "_quant"
    added = slow_down(other, 0.5, bool)
    only(compared(tmp_path, recorded(), other), "model", added)


def test_causes_that_oppose_are_both_named(tmp_path):
    first, second = bound_by("memory"), bound_by("memory") | {"device_name": "another card", "copies": "pinned"}
    second["ceilings"]["bytes_per_second"] *= 2
    saved = -slow_down(second, 0.5, bool)
    second["seconds"]["pinned"] = second["seconds"]["resident"] + 1.5 * saved
    compared(tmp_path, first, second)
    text = " ".join(keelrt("compare", tmp_path / "a.json", tmp_path / "b.json").stdout.split())
    assert "The largest cause is copies (" in text and "and bandwidth works against it" in text


def test_real_runs_at_two_sizes(tmp_path):
    model = save_layers(tmp_path / "layers.onnx", "rows")
    causes = compared(tmp_path, *(explain(model, "--shapes", f"x:{rows}x256") for rows in (16, 1024)))
    assert causes["input"] > 0 and causes["kernels"] == causes["copies"] == 0


def test_the_text(tmp_path):
    assert keelrt("compare", RECORDED, RECORDED).stdout.startswith("A and B take the same time")
    text = keelrt("compare", RECORDED, save_report(tmp_path / "b.json", recorded() | {"copies": "pageable"})).stdout
    assert "The largest cause is copies, with 100% of that." in " ".join(text.split())
    assert "unexplained" in text and "[pageable-copies]" in text.split("Only in B")[1]
