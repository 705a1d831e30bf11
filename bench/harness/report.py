"""The table on standard output, progress on standard error, and the JSON file."""

import dataclasses
import json
import math
import sys
import time
from pathlib import Path
from typing import Any

from harness.cases import Settings
from harness.page import Rows, titles_of, write_table
from harness.results import KEELRT, Result, mean_speedups

_START = time.monotonic()


def progress(message: str) -> None:
    sys.stderr.write(f"[{time.monotonic() - _START:4.0f} s] {message}\n")


def _conditions(results: list[Result]) -> list[str]:
    lines = []
    if known := next((result for result in results if result.ceilings and KEELRT in result.engines), None):
        ours, ceilings = known.engines[KEELRT], known.ceilings
        flops, traffic = ceilings["flops_per_second"], ceilings["bytes_per_second"]
        lines.append(f"{ours['device_name']}; {ours['kernels']} kernels; {ours['precision']}")
        lines.append(f"Ceilings: {flops / 1e9:,.0f} GFLOP/s, {traffic / 1e9:,.0f} GB/s")
    versions = {name: facts["version"] for result in results for name, facts in result.engines.items()}
    return [*lines, ", ".join(f"{name} {version}" for name, version in versions.items())]


def write_page(name: str, results: list[Result], settings: Settings) -> None:
    rows = []
    for result in results:
        row = {"Case": str(result.case).rpartition("/")[2]}
        row |= {f"{engine}, ms": f"{timing.median_ms:.4g}" for engine, timing in result.timings.items()}
        row |= {f"{peer}, ms": "does not run" for peer in result.absent_peers}
        speedup = f"{min(result.speedups().values()):.2f}x"
        row["Speed-up"] = speedup if result.case.in_mean else f"({speedup})"
        if settings.device == "cpu":
            ours, theirs, *_ = result.engines.values()
            row["Load, ms"] = f"{ours['load_ms']:.0f} / {theirs['load_ms']:.0f}"
            row["Peak, MiB"] = f"{ours['peak_mib']:.0f} / {theirs['peak_mib']:.0f}"
        rows.append(row)
    write_table(name, rows, ". ".join(_conditions(results)) + ".")


def print_table(results: list[Result], settings: Settings) -> None:
    print("", *_conditions(results), "", sep="\n")
    _print_rows([_speed_cells(result) for result in results])
    _print_rows([_accuracy_cells(result) | _cost_cells(result, settings) for result in results])
    counted = sum(result.case.in_mean for result in results)
    for peer, mean in mean_speedups(results).items():
        print(f"Geometric mean of speed-ups over {peer}: {mean['speedup']:.3f} ({mean['cases']} of {counted} cases)")
    for result in results:
        for cause in result.absent_peers.values():
            print(f"A peer does not run {result.case}: {cause}")
        for failure in result.failures:
            print(f"FAILED {result.case}: {failure}")
    failed = sum(bool(result.failures) for result in results)
    print(f"{len(results) - failed} passed, {failed} failed")


def _speed_cells(result: Result) -> dict[str, str]:
    cells, speedups = {"case": str(result.case)}, result.speedups()
    for name, timing in result.timings.items():
        cells[f"{name} ms"] = f"{timing.median_ms:.{4 if timing.median_ms < 1 else 2}f}"
        if name in speedups:
            cells[f"vs {name}"] = f"{speedups[name]:.2f}x"
    if spread := result.spread():
        cells["by round"] = f"{spread[0]:.2f}-{spread[1]:.2f}"
    titles = {"flops": "of arithmetic", "bytes": "of bandwidth"}
    cells |= {titles[work]: f"{share:.0%}" for work, share in result.shares().items()}
    return cells | ({"kernels": str(len(result.profile))} if result.profile else {})


def _accuracy_cells(result: Result) -> dict[str, str]:
    cells = {"case": str(result.case)}
    for precision, accuracy in result.accuracy.items():
        cells[f"{precision} error"] = f"{accuracy.error:.1e}"
        if accuracy.peer_error is not None:
            cells[f"peer's {precision}"] = f"{accuracy.peer_error:.1e}"
    return cells


def _cost_cells(result: Result, settings: Settings) -> dict[str, str]:
    """On a GPU the engines load side by side, so these say little there."""
    costs = {"load_ms": "load ms", "peak_mib": "peak MiB"} if settings.device == "cpu" else {}
    return {
        f"{name} {title}": f"{facts[key]:.0f}"
        for key, title in costs.items()
        for name, facts in result.engines.items()
        if facts[key] is not None
    }


def _print_rows(rows: Rows) -> None:
    titles = titles_of(rows)
    table = [titles, *([row.get(title, "-") for title in titles] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for first, *rest in table:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")
    print()


def write_json(path: Path, results: list[Result], settings: Settings) -> None:
    cases = [
        dataclasses.asdict(result)
        | {
            "case": str(result.case),
            "speedups": result.speedups(),
            "spread": result.spread(),
            "shares": result.shares(),
        }
        for result in results
    ]
    write_document(path, {"settings": dataclasses.asdict(settings), "means": mean_speedups(results), "cases": cases})


def write_document(path: Path, document: dict[str, Any]) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(_finite(document), indent=1, default=str) + "\n")
    partial.replace(path)


def _finite(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
