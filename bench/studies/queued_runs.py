"""Prints the host time of a queued run of an ONNX model from Python, beside the time of a run that waits.

python bench/studies/queued_runs.py MODEL [--size 1] [--precision fp16]
"""

import argparse
import time
from collections.abc import Callable

import numpy as np

import keelrt

STREAM = 2  # cudaStreamPerThread
# Few enough that the driver's queue does not fill, which would make a call wait.
RUNS_PER_WAIT = 10


def microseconds(run: Callable[[], None], wait: Callable[[], None], rounds: int) -> str:
    times = []
    for _ in range(rounds):
        for _ in range(RUNS_PER_WAIT):
            start = time.perf_counter()
            run()
            times.append(1e6 * (time.perf_counter() - start))
        wait()
    median, slow = np.percentile(times[RUNS_PER_WAIT:], [50, 99])
    return f"median {median:.1f} us, 99th percentile {slow:.1f} us"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--size", type=int, default=1, help="of every dynamic axis")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--rounds", type=int, default=100)
    arguments = parser.parse_args()
    options = keelrt.SessionOptions(device=arguments.device, precision=arguments.precision)
    session = keelrt.InferenceSession(arguments.model, options)
    feed = {}
    for each in session.get_inputs():
        shape = [size if isinstance(size, int) else arguments.size for size in each.shape]
        element = each.type.removeprefix("tensor(").removesuffix(")")
        feed[each.name] = session.to_device(np.ones(shape, "float32" if element == "float" else element))
    names = [each.name for each in session.get_outputs()]
    outputs = dict(zip(names, session.run_on_device(names, feed), strict=True))
    runs = {
        "enqueue": lambda: session.enqueue(outputs, feed, STREAM),
        "run_into": lambda: session.run_into(outputs, feed),
    }
    for name, run in runs.items():
        print(f"{name:9}{microseconds(run, lambda: session.wait(STREAM), arguments.rounds)}")


if __name__ == "__main__":
    main()
