"""Times `run` on NumPy arrays with a provider's defaults, in KeelRT and ONNX Runtime, as a user who switches sees it.

    PYTHONPATH=build/release/python python bench/host_times.py ~/.cache/keelrt/models [--device cpu] [--only MODEL...]

The folder holds the suite's files, which bench/run.sh exports. Each engine and model has a fresh process.
"""

import argparse
import importlib
import statistics
import time
from pathlib import Path

import numpy as np

from harness import page
from harness.cases import Array, Case
from harness.remote import Remote

# For each model, the batch sizes and the number of calls at each.
CALLS = {"resnet50": {1: 40, 32: 20}, "bert_base": {1: 40, 32: 20}, "seg1024": {2: 12}, "tiny": {1: 300}}


def feeds_of(model: str) -> dict[str, list[dict[str, Array]]]:
    jobs = {str(batch): [Case(model, batch).feed()] * calls for batch, calls in CALLS[model].items()}
    if model == "bert_base":
        random = np.random.default_rng(0)
        shapes = [(int(random.integers(1, 9)), length) for length in range(20, 200, 3)]
        jobs["new shapes"] = [{"input": random.integers(0, 30000, s), "mask": np.ones(s, np.int64)} for s in shapes]
    return jobs


class HostCaller:
    def __init__(self, library: str, path: Path, device: str) -> None:
        engine = importlib.import_module(library)
        if library == "onnxruntime" and device == "cuda":
            engine.preload_dlls()
        self.model = path.stem
        self.session = engine.InferenceSession(path, providers=[f"{device.upper()}ExecutionProvider"])

    def times_ms(self) -> dict[str, list[float]]:
        return {job: [self._time_ms(feed) for feed in feeds] for job, feeds in feeds_of(self.model).items()}

    def _time_ms(self, feed: dict[str, Array]) -> float:
        start = time.perf_counter()
        self.session.run(None, feed)
        return (time.perf_counter() - start) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--only", nargs="+", choices=CALLS, default=list(CALLS))
    page.add_flag(parser)
    given = parser.parse_args()
    rows: dict[str, dict[str, str]] = {}
    for model in given.only:
        for library, title in ("keelrt", "KeelRT, ms"), ("onnxruntime", "ONNX Runtime, ms"):
            path = given.models / f"{model}.onnx"
            with Remote(library, "host_times.HostCaller", library, path, given.device, timeout=600) as caller:
                for job, times in caller.call("times_ms").items():
                    case, median = f"{model}:{job}", statistics.median(times)
                    print(f"{library} {case} median {median:.3f} ms, first {times[0]:.1f}")
                    rows.setdefault(case, {"Case": case})[title] = f"{median:.3g}"
    if given.page:
        page.write_table(given.page, list(rows.values()))


if __name__ == "__main__":
    main()
