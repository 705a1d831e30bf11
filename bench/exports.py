"""Exports the models that are missing, side by side."""

import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from cases import Case, Settings
from remote import Remote
from report import progress


@contextmanager
def exporting(cases: list[Case], settings: Settings) -> Iterator[dict[str, Future[None]]]:
    """A future for each model, which raises RemoteError if its export failed."""

    def export(case: Case) -> None:
        if not settings.path(case).exists():
            Remote("export", "suite.export", case.model, settings.path(case), timeout=5 * settings.timeout).close()
            progress(f"exported {settings.path(case)}")

    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        yield {model: pool.submit(export, case) for model, case in {case.model: case for case in cases}.items()}
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
