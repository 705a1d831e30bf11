"""Fits the constants of src/tools/diagnose/explain/step_model.cpp to reports from an H100, and prints them.

The reports come from `bench/run.sh explain --device cuda --reports FOLDER`, with each precision and tier. This holds
that file's formula again, over arrays, so a change to one needs the same change to the other.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

from harness.cases import Array

Constants = dict[str, float]

HERTZ, MULTIPROCESSORS, BANDWIDTH, CACHE = 1.98e9, 132, 0.9 * 3350e9, 50 << 20
CYCLES = HERTZ * MULTIPROCESSORS
TERAFLOPS = {"": 66.9, "f16": 989.4, "bf16": 989.4, "i8": 1979, "f32": 494.7}
OPERAND_BYTES = {"": 0, "f16": 2, "bf16": 2, "i8": 1, "f32": 4}
KINDS = ("product", "attention", "depthwise", "rows", "region")
FAMILIES = ("hopper", "mma", "triple", "fma")

# The search starts from the present values. The families after mma share its constants, but for their operand bytes.
START: Constants = {
    **{f"{family} operand bytes": rate for family, rate in zip(FAMILIES, (5650, 1480, 440, 250), strict=True)},
    "hopper latency": 4120,
    "hopper depth": 0.23,
    "hopper outputs": 5.6,
    "hopper overlap": 3.3,
    "mma latency": 3470,
    "mma depth": 3.7,
    "mma outputs": 3.1,
    "mma overlap": 2.1,
    "attention latency": 5750,
    "depthwise latency": 2310,
    "rows latency": 2550,
    "region latency": 3170,
    "attention outputs": 5.7,
    "depthwise rate": 156,
    "depthwise bytes": 10.3,
    "rows rate": 24,
    "region rate": 79,
    "cache share": 0.72,
    "cache rate": 14.2,
    "first weight bytes": 4.8e6,
}


def row_of(case: int, report: Any, step: Any) -> dict[str, float]:
    family, teraflops = report["kernels"], TERAFLOPS[step["operands"]]
    if family == "fma":
        teraflops = TERAFLOPS[""]
    elif step["operands"] == "f32" and report["precision"] != "tf32":
        family, teraflops = "triple", teraflops / 3
    # This card's mma.sync reaches two thirds of its wgmma.
    teraflops *= 2 / 3 if family in ("mma", "triple") else 1
    return {key: step[key] for key in ("batches", "m", "n", "k", "flops", "bytes", "seconds")} | {
        "case": case,
        "run": report["run_seconds"],
        "kind": KINDS.index(step["kind"]),
        "family": FAMILIES.index(family),
        "peak": 0.8e12 * teraflops,
        "width": 4 if family == "fma" else OPERAND_BYTES[step["operands"]],
    }


def overlapped(a: Array, b: Array, overlap: Array | float) -> Array:
    return np.asarray((a**overlap + b**overlap) ** (1 / overlap))


def estimates(steps: dict[str, Array], c: Constants) -> Array:
    def tiered(name: str) -> Array:
        return np.where(steps["family"] == 0, c[f"hopper {name}"], c[f"mma {name}"])

    is_product, flops, depth = steps["kind"] == 0, steps["flops"], steps["k"]
    outputs = steps["batches"] * np.ceil(steps["m"] / 64) * 64 * np.ceil(steps["n"] / 32) * 32
    sums = np.where(is_product, outputs * depth, flops / 2)
    feed = np.array([c[f"{family} operand bytes"] for family in FAMILIES])[steps["family"]]
    multiplying = overlapped(sums * steps["width"] / feed, 2 * sums / steps["peak"] * CYCLES, 4)
    products = [multiplying + outputs / tiered("outputs"), multiplying + outputs / c["attention outputs"]]
    depthwise = flops / c["depthwise rate"] + steps["bytes"] / c["depthwise bytes"]
    others = [depthwise, flops / c["rows rate"], steps["m"] * depth / c["region rate"]]
    work = np.choose(steps["kind"], [*products, *others])
    chained = tiered("latency") + tiered("depth") * np.minimum(depth * steps["width"], 4096)
    latency = np.where(is_product, chained, np.array([c.get(f"{kind} latency", 0) for kind in KINDS])[steps["kind"]])
    weights = np.minimum(is_product * steps["batches"] * steps["n"] * depth * steps["width"], steps["bytes"])
    cached = np.minimum(steps["bytes"] - weights, c["cache share"] * CACHE)
    moving = (steps["bytes"] - cached) / BANDWIDTH + cached / max(c["cache rate"] * CYCLES, BANDWIDTH)
    waiting = latency / HERTZ + np.minimum(weights, c["first weight bytes"]) / BANDWIDTH
    return np.asarray(waiting + overlapped(moving, work / CYCLES, np.where(is_product, tiered("overlap"), 4)))


def fit(steps: dict[str, Array]) -> Constants:
    """A coordinate search for the least error of the steps and of their sums, as shares of each run."""

    def loss(constants: Constants) -> float:
        errors = (estimates(steps, constants) - steps["seconds"]) / steps["run"]
        return float(np.abs(errors).sum() + np.abs(np.bincount(steps["case"], errors)).sum() / 2)

    best, least = START, loss(START)
    for stride in [1.5] * 6 + [1.2] * 15 + [1.1] * 20 + [1.04] * 30:
        for name in START:
            for factor in (stride, 1 / stride):
                if (error := loss(trial := best | {name: best[name] * factor})) < least - 1e-5:
                    best, least = trial, error
                    break
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path, metavar="REPORT.json")
    paths = parser.parse_args().reports
    reports = [json.loads(path.read_text(encoding="utf-8")) for path in paths]
    rows = [
        row_of(case, report, step)
        for case, report in enumerate(reports)
        for step in report["steps"]
        if step["kind"] in KINDS and step["calls"] == 1
    ]
    steps = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    constants = fit(steps)
    for name, value in constants.items():
        print(f"{name:24}{value:.3g}")
    sums = np.bincount(steps["case"], estimates(steps, constants)) / np.bincount(steps["case"], steps["seconds"])
    for path, ratio in zip(paths, sums, strict=True):
        print(f"{ratio - 1:+7.1%}  {path}")


if __name__ == "__main__":
    main()
