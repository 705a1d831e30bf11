"""Writes the benchmarks' tables into the performance page, and from those the README's summary and chart.

A table stands between `<!-- NAME -->` and `<!-- end -->`. The page is the only record, so a machine rewrites the tables
that it can measure and leaves the others.
"""

import argparse
import re
import statistics
from pathlib import Path
from typing import TypeAlias

from harness.chart import dot_plot

Rows: TypeAlias = list[dict[str, str]]

ROOT = Path(__file__).resolve().parents[2]
PAGE, README, CHART = "docs/reference/performance.md", "README.md", "docs/images/speed.svg"
# The tables that the README sums up: what each holds, its peer, and its column of speed-ups.
HEADLINES = {
    "gpu-suite": ("H100: the suite in fp16", "torch.compile under a CUDA graph", "Over Compiled"),
    "gpu-wide": ("H100: the wide suite in fp16", "the faster of that and ONNX Runtime", "Speed-up"),
    "gpu-generation": ("H100: a language model's token", "ONNX Runtime under a CUDA graph", "Speed-up"),
    "cpu-suite": ("CPU: the suite", "the faster of ONNX Runtime and OpenVINO", "Speed-up"),
    "cpu-wide": ("CPU: the wide suite", "the faster of ONNX Runtime and OpenVINO", "Speed-up"),
    "cpu-real": ("CPU: published models", "the faster of ONNX Runtime and OpenVINO", "Speed-up"),
    "cpu-generation": ("CPU: a language model's token", "ONNX Runtime", "Speed-up"),
}


def titles_of(rows: Rows) -> list[str]:
    return list(dict.fromkeys(title for row in sorted(rows, key=len, reverse=True) for title in row))


def markdown(rows: Rows) -> str:
    titles = titles_of(rows)
    lines = [titles, ["---"] * len(titles), *([row.get(title, "") for title in titles] for row in rows)]
    return "\n".join(f"| {' | '.join(cell.replace('|', '&#124;') for cell in cells)} |" for cells in lines)


def _around(path: Path, name: str) -> tuple[str, ...]:
    """The file's text before, between and after the marks."""
    text = path.read_text(encoding="utf-8")
    if match := re.fullmatch(rf"(.*<!-- {re.escape(name)} -->\n)(.*?)(<!-- end -->.*)", text, re.DOTALL):
        return match.groups()
    names = dict.fromkeys(re.findall(r"<!-- (?!end)(\S+) -->", text))
    raise ValueError(f"{path} has no table {name}; it has {', '.join(names)}")


def _put(path: Path, name: str, text: str) -> None:
    before, _, after = _around(path, name)
    path.write_text(f"{before}{text}\n{after}", encoding="utf-8")


def add_flag(parser: argparse.ArgumentParser) -> None:
    def table_name(name: str) -> str:
        """A mistake should show before the measuring, not after."""
        try:
            _around(ROOT / PAGE, name)
        except ValueError as error:
            parser.error(str(error))
        return name

    parser.add_argument("--page", type=table_name, metavar="TABLE", help=f"write the results as that table of {PAGE}")


def speedups(name: str) -> list[float]:
    """Those of the cases that count in the mean: not a mean itself, which is bold, nor one in brackets."""
    lines = [line for line in _around(ROOT / PAGE, name)[1].splitlines() if line.startswith("|")]
    titles, _, *rows = ([cell.strip() for cell in line.split("|")] for line in lines)
    cells = [row[titles.index(HEADLINES[name][2])] for row in rows]
    return [float(cell[:-1]) for cell in cells if re.fullmatch(r"[\d.]+x", cell)]


def write_summary() -> None:
    series = {HEADLINES[name][:2]: speedups(name) for name in HEADLINES}
    rows = [
        {
            "Workload": title,
            "Cases": str(len(ratios)),
            "Compared with": peer,
            "Speed-up": f"**{statistics.geometric_mean(ratios):.2f}**",
            "Range": f"{min(ratios):.2f} to {max(ratios):.2f}",
        }
        for (title, peer), ratios in series.items()
    ]
    _put(ROOT / README, "speed", markdown(rows))
    (ROOT / CHART).write_text(dot_plot({title: ratios for (title, _), ratios in series.items()}), encoding="utf-8")


def write_table(name: str, rows: Rows, caption: str = "") -> None:
    _put(ROOT / PAGE, name, f"{caption}\n\n{markdown(rows)}".lstrip())
    write_summary()
