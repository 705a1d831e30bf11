"""Exports the models that are missing, side by side."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from harness.cases import Case, RealCase, Settings, WideCase
from harness.remote import Remote
from harness.report import progress

REAL_TESTS = Path(__file__).resolve().parents[2] / "tests/real"


@contextmanager
def exporting(cases: list[Case], settings: Settings) -> Iterator[dict[str, Future[None]]]:
    """A future for each model, which raises RemoteError if its export failed."""

    futures: dict[str, Future[None]] = {}
    sys.path.append(str(REAL_TESTS))  # The exporting processes inherit it.

    def export(case: Case) -> None:
        path, source, timeout = settings.path(case), case.unquantised, 5 * settings.timeout
        if path.exists():
            return
        if source != case:
            futures[source.model].result()
        if isinstance(case, RealCase):
            Remote("export", "timed.prepare", path, case.inputs, timeout=timeout).close()
        elif isinstance(case, WideCase):
            Remote("export", "models.wide.export", case, path, timeout=timeout).close()
        elif source == case:
            Remote("export", "models.suite.export", case.model, path, timeout=timeout).close()
        else:
            Remote(
                "export", "models.quantise.quantise", source.model, settings.path(source), path, timeout=timeout
            ).close()
        progress(f"exported {path}")

    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        # An int8 model waits for its source, which is therefore begun first.
        for case in [case.unquantised for case in cases] + cases:
            if case.model not in futures:
                futures[case.model] = pool.submit(export, case)
        yield futures
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
