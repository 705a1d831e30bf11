"""SessionOptions.enable_profiling: a trace in the JSON form that ONNX Runtime writes and trace viewers read."""

import contextlib
import itertools
import json
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from keelrt import _native
from keelrt._records import Origin, Step, step_of

_MOST_EVENTS = 1_000_000


class Trace:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._start = time.perf_counter()
        self._stem = os.path.abspath(prefix + time.strftime("_%Y-%m-%d_%H-%M-%S"))
        self._is_relative = not os.path.isabs(prefix)
        self._events: list[dict[str, object]] = []
        self._process = os.getpid()

    def add(self, category: str, name: str, start: float, seconds: float, arguments: dict[str, str]) -> None:
        """`start` is a reading of time.perf_counter()."""
        if len(self._events) >= _MOST_EVENTS:
            return
        self._events.append(
            {
                "cat": category,
                "pid": os.getpid(),
                "tid": threading.get_native_id(),
                "dur": round(seconds * 1e6),
                "ts": round((start - self._start) * 1e6),
                "ph": "X",
                "name": name,
                "args": arguments,
            }
        )

    def write(self) -> str:
        """Gives the file's name. Sessions that began in the same second do not overwrite each other's."""
        text = "[\n" + ",\n".join(map(json.dumps, self._events)) + "\n]\n"
        for number in itertools.count(1):
            path = f"{self._stem}{f'_{number}' if number > 1 else ''}.json"
            with contextlib.suppress(FileExistsError), open(path, "x", encoding="utf-8") as file:
                file.write(text)
                break
        return os.path.relpath(path) if self._is_relative else path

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
        seconds = time.perf_counter() - start
        moment = start
        for step in map(step_of, self._engine.profile(feed)):
            self._add_step(step, moment)
            moment += step.seconds
        self._trace.add("Session", "model_run", start, seconds, {})
        return outputs

    def _add_step(self, step: Step, start: float) -> None:
        nodes = step.origins or (Origin(step.kernel, step.kernel),)
        arguments = {
            "op_name": "+".join(dict.fromkeys(node.op_type for node in nodes)),
            "provider": self._provider,
            "kernel": step.kernel,
            "nodes": step.nodes,
            "flops": f"{step.flops:.0f}",
            "bytes": f"{step.bytes:.0f}",
        }
        self._trace.add("Node", f"{nodes[0].name}_kernel_time", start, step.seconds, arguments)
