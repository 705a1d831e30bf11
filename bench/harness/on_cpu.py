"""The comparison on the CPU: KeelRT, ONNX Runtime and, if installed, OpenVINO. A core does one thing at a time."""

import importlib.util
import os
import queue
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

from harness.cases import Array, Case, Settings
from harness.remote import Remote
from harness.results import KEELRT, Result, relative_error
from harness.timing import time_in_turn
from models.exports import exporting

REFERENCE = "ORT"


def compare(cases: list[Case], settings: Settings) -> Iterator[Result]:
    with exporting(cases, settings) as exports:
        wait(exports.values())
    factories = {KEELRT: "peers.engines.Keelrt", REFERENCE: "peers.engines.OnnxRuntime"}
    if importlib.util.find_spec("openvino"):
        factories["OpenVINO"] = "peers.engines.OpenVino"
    ceilings: dict[str, float] = {}

    def measured(case: Case) -> Result:
        result = Result(case, ceilings=ceilings)
        with result.noting_failure():
            exports[case.model].result()
            _measure(result, settings, factories)
        return result

    if not settings.side_by_side:
        yield from map(measured, cases)
        return
    shares: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
    for share in core_shares(sorted(os.sched_getaffinity(0)), settings.threads):
        shares.put(share)
    # The engines' processes inherit the affinity of the thread that starts them.
    pool = ThreadPoolExecutor(shares.qsize(), initializer=lambda: os.sched_setaffinity(0, shares.get()))
    try:
        yield from pool.map(measured, cases)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def core_shares(cores: list[int], threads: int) -> list[list[int]]:
    """As many whole sets of `threads` cores as there are, and at least one."""
    return [cores[first : first + threads] for first in range(0, len(cores) - threads + 1, threads)] or [cores]


def _judge(result: Result, settings: Settings, ours: list[Array], theirs: Array) -> None:
    source = result.case.unquantised
    if source == result.case:
        result.judge(settings.precision, max(relative_error(output, theirs) for output in ours))
        return
    with Remote(REFERENCE, "peers.engines.OnnxRuntime", source, settings, timeout=settings.timeout) as engine:
        exact = engine.call("output")
    result.judge("int8", max(relative_error(output, exact) for output in ours), relative_error(theirs, exact))


def _measure(result: Result, settings: Settings, factories: dict[str, str]) -> None:
    settings.path(result.case).read_bytes()  # So that no engine's load time includes the disk.
    with ExitStack() as stack:
        engines, outputs = {}, {}
        for name, factory in factories.items():
            with result.noting_failure():
                engine = stack.enter_context(Remote(name, factory, result.case, settings, timeout=settings.timeout))
                outputs[name] = engine.call("output")
                engines[name] = engine

        result.timings = time_in_turn(list(engines.values()), settings, 2, result.failures, settings.timeout)
        # Before the profile and the probes, which take memory of their own.
        result.engines = {name: engines[name].call("facts") for name in result.timings}
        if KEELRT not in result.timings or REFERENCE not in outputs:
            return
        ours = engines[KEELRT]
        _judge(result, settings, [outputs[KEELRT], ours.call("output")], outputs[REFERENCE])
        result.profile = ours.call("profile")
        if not result.ceilings:
            result.ceilings.update(ours.call("ceilings"))
