"""Times single operators in KeelRT and ONNX Runtime, and compares their outputs. Exits with 1 if any case fails.

    PYTHONPATH=build/release/python python bench/operator_sweep.py [--device cuda] [--only REGEX] [--page TABLE]

Each case of bench/models/operators.py runs at a realistic size and at ten times that. A ratio is ONNX Runtime's least
time over KeelRT's, so above 1 KeelRT is faster. On a GPU, numeric inputs and outputs stay on the device, and ONNX
Runtime may run an operator on the host. With --jobs, several processes make the models and take turns to run them.
"""

import argparse
import contextlib
import functools
import math
import multiprocessing
import re
import statistics
import sys
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import onnxruntime

import keelrt
from harness import page
from harness.cases import Array
from harness.results import relative_error
from models.operators import CASES, Sample

LONGEST_RUN = 4.0
ERROR_LIMIT = 2e-3
BEHIND = 0.8

turn: Any = contextlib.nullcontext()


def start_job(given: argparse.Namespace, lock: Any) -> None:
    global turn
    turn = lock
    warnings.simplefilter("ignore", keelrt.Notice)
    if given.device == "cuda":
        onnxruntime.preload_dlls()


def on_device(library: Any, session: Any, feed: dict[str, Array]) -> Callable[[], object]:
    binding = session.io_binding()
    values = {name: library.OrtValue.ortvalue_from_numpy(array, "cuda", 0) for name, array in feed.items()}
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda")

    def call() -> None:
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        session.run_with_iobinding(binding)

    return call


def measure(library: Any, sample: Sample, given: argparse.Namespace) -> tuple[float, list[Array]]:
    """The least time of a run, and its outputs. The session ends here, so that its threads stop spinning."""
    model, feed = sample
    options = library.SessionOptions()
    options.intra_op_num_threads = given.threads
    options.log_severity_level = 4
    session = library.InferenceSession(model, options, providers=[f"{given.device.upper()}ExecutionProvider"])
    run_options = library.RunOptions()
    timer = threading.Timer(LONGEST_RUN, setattr, (run_options, "terminate", True))
    timer.start()
    try:
        outputs = session.run(None, feed, run_options)
    finally:
        timer.cancel()
    is_on_gpu = given.device == "cuda" and all(array.dtype != object for array in feed.values())
    call = on_device(library, session, feed) if is_on_gpu else lambda: session.run(None, feed)
    times: list[float] = []
    while sum(times) < given.seconds or (len(times) < 5 and sum(times) < 5 * given.seconds):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times), outputs


def agree(ours: Array, theirs: Array) -> bool:
    if ours.dtype == np.uint8 and ours.shape == theirs.shape:  # ONNX Runtime's Resize truncates, where ONNX rounds.
        return bool(np.abs(ours.astype(np.int16) - theirs).max() <= 1)
    return np.array_equal(ours, theirs) or (ours.dtype.kind == "f" and relative_error(ours, theirs) <= ERROR_LIMIT)


def compare(sample: Sample, given: argparse.Namespace) -> tuple[float, float]:
    """The libraries take turns, since a busy spell of the machine can outlast one timing."""
    ours = theirs = math.inf
    for _ in range(given.rounds):
        with turn:
            their_time, expected = measure(onnxruntime, sample, given)
            our_time, outputs = measure(keelrt, sample, given)
        if given.device == "cuda" and not all(map(agree, outputs, expected)):
            # Where ONNX Runtime's providers differ from each other, the CPU's decides.
            expected = onnxruntime.InferenceSession(sample[0], providers=["CPUExecutionProvider"]).run(None, sample[1])
        if not all(map(agree, outputs, expected)):
            raise ValueError("the outputs differ")
        ours, theirs = min(ours, our_time), min(theirs, their_time)
    return ours, theirs


def run_case(given: argparse.Namespace, name: str) -> tuple[list[tuple[float, float]], str]:
    """Both times at each scale up to any failure, and what that was."""
    times = []
    try:
        for scale in given.scales:
            times.append(compare(CASES[name](scale), given))
    except Exception as error:  # ONNX Runtime's exceptions have no base of their own.
        return times, f" failed: {str(error)[:120]}"
    return times, ""


def page_rows(ratios: dict[int, dict[str, float]]) -> page.Rows:
    """A row for each scale. It names only the cases in which KeelRT is slower, the worst first."""
    return [
        {
            "Size": f"{scale}x",
            "Cases": str(len(found)),
            "Mean speed-up": f"**{statistics.geometric_mean(found.values()):.2f}**",
            "Least": f"{min(found.values()):.2f}",
            "Under 1.0": "; ".join(
                f"{name} ({found[name]:.2f})"
                for name in sorted(found, key=found.__getitem__)
                if round(found[name], 2) < 1
            )
            or "none",
        }
        for scale, found in ratios.items()
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="how many sessions of each library time each case")
    parser.add_argument("--seconds", type=float, default=0.1, help="the least length of each timing")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes share the cases; for a GPU")
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--only", default="", help="a regular expression for the names of the cases")
    parser.add_argument("--part", default="1/1", help="I/N runs every Nth case, from the Ith")
    page.add_flag(parser)
    given = parser.parse_args()
    if given.page and (given.only or given.part != "1/1"):
        parser.error("--page needs every case, so it cannot go with --only or --part")
    part, parts = map(int, given.part.split("/"))
    names = [name for name in CASES if re.search(given.only, name)][part - 1 :: parts]

    ratios: dict[int, dict[str, float]] = {scale: {} for scale in given.scales}
    has_failed = False
    print(f"{'Case':30}", *(f"{f'{scale}x: KeelRT ms':>15}{'ORT ms':>10}{'Ratio':>8}" for scale in ratios))
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(given.jobs, context, start_job, (given, context.Lock())) as pool:
        for name, (times, failure) in zip(names, pool.map(functools.partial(run_case, given), names), strict=True):
            cells = []
            for found, (ours, theirs) in zip(ratios.values(), times, strict=False):
                found[name] = theirs / ours
                cells.append(f"{ours * 1e3:15.3f}{theirs * 1e3:10.3f}{theirs / ours:8.2f}")
            has_failed = has_failed or bool(failure)
            print(" ".join([f"{name:30}", *cells]) + failure, flush=True)

    for scale, found in ratios.items():
        if found:
            least = min(found, key=found.__getitem__)
            print(
                f"{scale}x, {len(found)} cases: geometric mean {statistics.geometric_mean(found.values()):.2f}, "
                f"{sum(ratio < BEHIND for ratio in found.values())} under {BEHIND}, least {found[least]:.3f} ({least})"
            )
    if given.page and has_failed:
        print("The page is left as it was, since a case failed.")
    elif given.page:
        page.write_table(given.page, page_rows(ratios))
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
