"""Checks `keelrt explain` against the clock, and prints a table in Markdown. Exits with 3 if a large case misses.

The steps must sum to within 10% of a run that was not profiled. With --card, the estimate for that card, which is made
with the GPU hidden, must be within 25% of it.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import compare
from harness.cases import CPU_CASES, GPU_CASES, Case, Settings, select
from models import outside
from models.exports import exporting

SUM_TOLERANCE, ESTIMATE_TOLERANCE = 0.10, 0.25
# Under this, a GPU's run is mostly the latency of its kernels and of the call.
LARGE_SECONDS = 300e-6


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add, usual = parser.add_argument, compare.make_parser().get_default
    add("cases", nargs="*", metavar="CASE", help="MODEL, MODEL:BATCH or timm/NAME:BATCH (default: the device's suite)")
    add("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    add("--precision", help="on a GPU (default: fp16)")
    add("--gpu-tier", help="force a tier of kernels")
    add("--card", help="the GPU's name in the table of `keelrt explain --on`, such as h100")
    add("--seconds", default="2", help="of each measurement (default: 2)")
    add("--reports", type=Path, metavar="FOLDER", help="keep each case's report")
    add("--models", type=Path, default=usual("models"), help="where models are kept (default: %(default)s)")
    add("--build", type=Path, default=usual("build"), help="a build folder or a packed copy (default: %(default)s)")
    return parser


def explain(arguments: argparse.Namespace, case: Case, path: Path, *flags: str, **environment: str) -> Any:
    shapes = ",".join(f"{name}:{'x'.join(map(str, array.shape))}" for name, array in case.feed().items())
    command = [arguments.build / "bin/keelrt", "explain", path, "--json", "--shapes", shapes, *flags]
    command += ["--precision", arguments.precision]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=600)
    if result.returncode != 0:
        sys.exit(f"{case}: {result.stderr}")
    return json.loads(result.stdout)


def check(arguments: argparse.Namespace, case: Case, path: Path) -> bool:
    """Prints the case's row, and returns whether it meets the targets."""
    flags = ["--device", arguments.device, "--seconds", arguments.seconds]
    flags += ["--gpu-tier", arguments.gpu_tier] if arguments.gpu_tier else []
    start = time.monotonic()
    report = explain(arguments, case, path, *flags)
    took = time.monotonic() - start
    if arguments.reports:
        arguments.reports.mkdir(parents=True, exist_ok=True)
        (arguments.reports / f"{str(case).replace('/', '-').replace(':', '-')}.json").write_text(json.dumps(report))

    run = report["run_seconds"]
    errors = {SUM_TOLERANCE: report["step_sum_seconds"] / run - 1}
    cells = [str(case), f"{run * 1e3:.4g}", f"{errors[SUM_TOLERANCE]:+.1%}"]
    if arguments.card:
        estimate = explain(arguments, case, path, "--on", arguments.card, CUDA_VISIBLE_DEVICES="")["cards"][0]
        errors[ESTIMATE_TOLERANCE] = estimate["seconds"] / run - 1
        cells += [f"{estimate['seconds'] * 1e3:.4g}", f"{errors[ESTIMATE_TOLERANCE]:+.1%}"]
    found = [finding["cause"] for finding in report["findings"] if finding["severity"] != "note"]
    print("|", " | ".join([*cells, f"{took:.1f}", ", ".join(found) or "nothing"]), "|", flush=True)
    return run < LARGE_SECONDS or all(abs(error) <= tolerance for tolerance, error in errors.items())


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_intermixed_args()
    cpu = arguments.device == "cpu"
    arguments.precision = arguments.precision or ("fp32" if cpu else "fp16")
    settings = Settings(arguments.device, arguments.precision, (), 0, False, 1, 0, 100, arguments.models)
    named = [text for text in arguments.cases if outside.NAME.fullmatch(text)]
    own = [text for text in arguments.cases if text not in named]
    try:
        cases = select(CPU_CASES if cpu else GPU_CASES, own) if own or not named else []
    except ValueError as error:
        parser.error(str(error))
    with exporting(cases, settings) as exports:
        for export in exports.values():
            export.result()
    for case in [case for text in named for case in outside.cases_named(text)]:
        assert isinstance(case, outside.OutsideCase)
        if not settings.path(case).exists():
            outside.export(case, outside.build(case), settings.path(case))
        cases.append(case)

    titles = ["Case", "Run, ms", "Sum of steps", *(["Estimate, ms", "Its error"] if arguments.card else [])]
    print("|", " | ".join([*titles, "`explain` took, s", "Found wrong"]), "|\n" + "|---" * (len(titles) + 2) + "|")
    met = [check(arguments, case, settings.path(case)) for case in cases]
    return 0 if all(met) else 3


if __name__ == "__main__":
    sys.exit(main())
