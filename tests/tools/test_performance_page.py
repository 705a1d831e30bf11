"""The benchmarks write the performance page's tables, and the README's summary and chart follow from those."""

import argparse
import shutil
from xml.etree import ElementTree

import pytest

import generation
import gpu_targets
import operator_sweep
from harness import page, report
from harness.cases import Case, Settings
from harness.results import KEELRT, Result
from harness.timing import Timing

FILES = (page.PAGE, page.README, page.CHART)


@pytest.fixture
def copy(tmp_path, monkeypatch):
    for file in FILES:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(page.ROOT / file, tmp_path / file)
    monkeypatch.setattr(page, "ROOT", tmp_path)
    return lambda: [(tmp_path / file).read_text(encoding="utf-8") for file in FILES]


def test_the_summary_and_the_chart_are_current(copy):
    committed = copy()
    page.write_summary()
    assert copy() == committed


def test_a_run_replaces_its_own_table(copy):
    def result(model, peer_ms):
        timings = {name: Timing(ms, [ms], ms) for name, ms in {KEELRT: 2, "ORT": 100, "other": peer_ms}.items()}
        engines = {name: {"version": "1", "load_ms": 5, "peak_mib": 7} for name in timings}
        return Result(Case(model, 1), timings=timings, engines=engines)

    others = page.speedups("gpu-suite"), page.speedups("cpu-real")
    settings = Settings("cpu", "fp32", (), 2, False, 1, 1, 1, page.ROOT)
    report.write_page("cpu-suite", [result("a|b", 1), result("minilm", 16), result("tiny", 90)], settings)
    performance, readme, chart = copy()
    assert "| a&#124;b:1 | 2 | 100 | 1 | 0.50x | 5 / 5 | 7 / 7 |" in performance
    assert (page.speedups("gpu-suite"), page.speedups("cpu-real")) == others
    assert "| CPU: the suite | 2 | the faster of ONNX Runtime and OpenVINO | **2.00** | 0.50 to 8.00 |" in readme
    dots = ElementTree.fromstring(chart).findall("{*}circle")
    assert len(dots) == sum(len(page.speedups(name)) for name in page.HEADLINES)


def test_the_page_has_a_table_for_each_part_of_the_gpu_targets(copy):
    assert [part for part in gpu_targets.PARTS if f"<!-- gpu-{part} -->" not in copy()[0]] == []


def test_an_unknown_table_is_refused_before_the_run(capsys):
    parser = argparse.ArgumentParser()
    page.add_flag(parser)
    with pytest.raises(SystemExit):
        parser.parse_args(["--page", "cpu-sweet"])
    assert "cpu-suite" in capsys.readouterr().err


def test_a_token_is_held_to_the_peers_best_way():
    ways = {
        "binding": {"token_ms": 1, "prompt_ms": 5},
        "peer": {"token_ms": 3, "prompt_ms": 6},
        "graph": {"token_ms": 2},
    }
    (row,) = generation.page_rows({("1b:f16", 512, 1, way): figures for way, figures in ways.items()})
    assert (row["Speed-up"], row["Token, ms"], row["Prompt, ms"]) == ("2.00x", "1 / 2", "5 / 6")


def test_the_sweep_names_only_the_slower_cases():
    rows = operator_sweep.page_rows({1: {"a": 0.8, "b": 20, "c": 0.5, "d": 2}, 10: {"a": 0.999, "b": 4}})
    assert [list(row.values()) for row in rows] == [
        ["1x", "4", "**2.00**", "0.50", "c (0.50); a (0.80)"],
        ["10x", "2", "**2.00**", "1.00", "none"],
    ]
