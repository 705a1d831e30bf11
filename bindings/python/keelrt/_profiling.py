"""SessionOptions.enable_profiling: a trace in the JSON form that ONNX Runtime writes and trace viewers read."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any

from keelrt import _native
from keelrt._arrays import encoded_path


class Trace:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._start = time.perf_counter()
        self._file = _native.ProfileFile(encoded_path(prefix))
        self.events = _native.ProfileEvents()
        self._process = os.getpid()

    def since(self, start: float) -> _native.Interval:
        """From that reading of time.perf_counter() until now, on this thread."""
        seconds = time.perf_counter() - start
        return _native.Interval(start - self._start, seconds, os.getpid(), threading.get_native_id())

    def write(self) -> str:
        """Returns the file's name."""
        return os.fsdecode(self._file.write(self.events))

    def write_at_end(self) -> None:
        """For a session that goes without end_profiling(). The child of a fork leaves that to its parent."""
        if os.getpid() == self._process:
            self.write()


class TracedEngine:
    """Has an engine's two ways to run. After each run, it runs the model again to time its kernels one by one."""

    def __init__(self, engine: _native.Engine, trace: Trace, provider: str) -> None:
        self._engine, self._trace, self._provider = engine, trace, provider

    def run(self, names: Any, feed: Any, run_options: Any, /) -> list[Any]:
        return self._traced(lambda: self._engine.run(names, feed, run_options), feed)

    def run_bound(self, targets: dict[str, Any], feed: Any, run_options: Any, /) -> list[Any]:
        return self._traced(lambda: self._engine.run_bound(targets, feed, run_options), feed)

    def _traced(self, run: Callable[[], list[Any]], feed: Any) -> list[Any]:
        start = time.perf_counter()
        outputs = run()
        self._engine.trace(feed, self._trace.events, self._provider, self._trace.since(start))
        return outputs
