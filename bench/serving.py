"""Measures `keelrt serve` against its targets, and prints the tables of its page. Exits with 3 if one is missed.

MODELS is a folder with the suite's models, as bench/run.sh exports them.
"""

import argparse
import contextlib
import csv
import ctypes
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

MISSED = 3
SIDES = {"seg1024": 1024, "resnet50": 224}
MAX_BATCH = {"seg1024": 4, "resnet50": 32}
REQUEST_ROWS = {"seg1024": 1, "resnet50": 8}
OUTPUT_ROW_BYTES = {"seg1024": 4 << 20, "resnet50": 4000}

Row = dict[str, float]


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{shlex.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def shape(model: str, batch: int) -> str:
    return f"input:{batch}x3x{SIDES[model]}x{SIDES[model]}"


@dataclass
class Bench:
    options: argparse.Namespace
    work: Path
    addresses: dict[str, str] = field(default_factory=dict)
    has_missed: bool = False

    def keelrt(self, *arguments: object) -> str:
        return output_of(self.options.build / "bin/keelrt", *arguments)

    def plan(self, model: str) -> Path:
        path = self.work / "gpu" / model / "1/model.plan"
        if not path.exists():
            path.parent.mkdir(parents=True)
            least, most = shape(model, 1), shape(model, MAX_BATCH[model])
            flags = ["--device", "cuda", "--precision", "fp16", "--level", self.options.level, "-o", path]
            shapes = ["--min-shapes", least, "--opt-shapes", most, "--max-shapes", most]
            self.keelrt("build", self.options.models / f"{model}.onnx", *flags, *shapes)
        return path

    def engine_rate(self, model: str, batch: int, *flags: str) -> float:
        timing = ["--warm-up", 0.1, "--seconds", self.options.window / 1000, "--json", *flags]
        found = json.loads(
            self.keelrt("bench", self.plan(model), "--device", "cuda", "--shapes", shape(model, batch), *timing)
        )
        return float(1000 * batch / found["run_ms"]["mean"])

    @contextlib.contextmanager
    def serving(self, *flags: object) -> Iterator[None]:
        ports = ["--http-port", 0, "--grpc-port", 0, "--metrics-port", 0]
        command = [str(word) for word in (self.options.build / "bin/keelrt", "serve", *flags, *ports)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                while (line := server.stdout.readline()) != "Ready\n":
                    if not line:
                        sys.exit("The server did not start.")
                    name, _, address = line.split()
                    self.addresses[name.lower()] = address
                yield
            finally:
                server.terminate()

    def load(
        self, model: str, concurrency: str, *, batch: int = 1, memory: str = "none", protocol: str = "http"
    ) -> list[Row]:
        table = self.work / "perf.csv"
        flags = ["-m", model, "-i", protocol, "-u", self.addresses[protocol], "-b", batch, "-f", table]
        flags += ["--concurrency-range", concurrency, "--percentile", 95, "-p", self.options.window, "-s", 30]
        if memory != "none":
            flags += ["--shared-memory", memory, "--output-shared-memory-size", OUTPUT_ROW_BYTES[model]]
        client = (
            shlex.split(self.options.client) if self.options.client else [self.options.build / "bin/keelrt", "perf"]
        )
        said = output_of(*client, *flags)
        if self.options.verbose:
            print(said, file=sys.stderr, flush=True)
        with table.open() as file:
            rows = [{name: float(value) for name, value in row.items() if name} for row in csv.DictReader(file)]
        return sorted(rows, key=lambda row: row["Concurrency"])

    def verdict(self, value: float, target: float) -> str:
        self.has_missed |= value < target
        return "" if value >= target else ", missed"


def sweep(bench: Bench) -> None:
    print_head("Tensors in", "Concurrency", "Images/s", "p50, ms", "p95, ms", "Queue, ms", "In, run, out, ms")
    for name, memory in (("the body", "none"), ("system shared memory", "system")):
        for row in bench.load("seg1024", "1:4", memory=memory):
            times = [f"{row[column] / 1000:.2f}" for column in ("p50 latency", "p95 latency", "Server Queue")]
            steps = ", ".join(f"{row[f'Server Compute {step}'] / 1000:.2f}" for step in ("Input", "Infer", "Output"))
            print_row(name, int(row["Concurrency"]), f"{row['Inferences/Second']:.0f}", *times, steps)


class CTensor(ctypes.Structure):
    """KeelrtTensor. The Python package would upload a bound input only once."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_int32),
        ("location", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 12),
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("owner", ctypes.c_void_p),
    )


def pinned_rates(bench: Bench, model: str) -> list[float]:
    """Images a second from 1, 2 and 3 threads that run one engine, each with its own pinned input and output."""
    library = ctypes.CDLL(str(bench.options.build / "lib/libkeelrt.so"))
    library.keelrt_last_error.restype = ctypes.c_char_p
    engine, one = ctypes.c_void_p(), ctypes.c_size_t(1)

    def check(status: int) -> None:
        if status != 0:
            raise RuntimeError(library.keelrt_last_error().decode())

    def pinned(*sizes: int) -> CTensor:
        tensor = CTensor(dtype=1, rank=len(sizes), shape=sizes)
        check(library.keelrt_tensor_allocate_pinned(engine, ctypes.byref(tensor)))
        values = np.random.default_rng(0).standard_normal(sizes, np.float32)
        ctypes.memmove(tensor.data, values.ctypes.data, values.nbytes)
        return tensor

    def rate(x: CTensor, y: CTensor, ready: threading.Barrier) -> float:
        for seconds in (0.1, bench.options.window / 1000):  # the first round warms up
            ready.wait(60)
            runs, start = 0, time.perf_counter()
            while (took := time.perf_counter() - start) < seconds:
                check(library.keelrt_run(engine, ctypes.byref(x), one, ctypes.byref(y), one))
                runs += 1
        return runs / took

    batch, rates = MAX_BATCH[model], []
    check(library.keelrt_engine_from_file(bytes(bench.plan(model)), None, ctypes.byref(engine)))
    inputs = [pinned(batch, 3, SIDES[model], SIDES[model]) for _ in range(3)]
    outputs = [pinned(batch, OUTPUT_ROW_BYTES[model] // 4) for _ in range(3)]
    for threads in (1, 2, 3):
        with ThreadPoolExecutor(threads) as pool:
            rates.append(batch * sum(pool.map(rate, inputs, outputs, [threading.Barrier(threads)] * threads)))
    library.keelrt_engine_destroy(engine)
    return rates


def shares(bench: Bench) -> None:
    """The engines alone, and then behind the server."""
    pinned = ("Pinned copies, 1 thread", "2 threads", "3 threads")
    print_head("Engine, images/s", "`keelrt bench`", "`keelrt bench --copies`", *pinned)
    baselines = {}
    for model, batch in MAX_BATCH.items():
        alone, rates = bench.engine_rate(model, batch), pinned_rates(bench, model)
        copying = max(bench.engine_rate(model, each, "--copies") for each in (REQUEST_ROWS[model], batch))
        baselines[model] = alone, copying, max(rates)
        print_row(f"{model}:{batch}", *(f"{each:.0f}" for each in (alone, copying, *rates)))

    columns = ("Images/s", "Of `keelrt bench`", "Of `--copies`", "Of the best with pinned copies")
    print_head("Requests", "Shared memory", "Concurrency", *columns)
    cases = [(model, rows, "system", 8) for model, rows in REQUEST_ROWS.items()]
    for model, rows, memory, concurrency in [*cases, ("resnet50", 1, "cuda", 128)]:
        served = bench.load(model, str(concurrency), batch=rows, memory=memory)[0]["Inferences/Second"]
        ratios = [served / each for each in baselines[model]]
        cells = [f"{ratio:.0%}" for ratio in ratios]
        if memory == "system":
            cells[1] += " (target 85%)" + bench.verdict(ratios[1], 0.85)
        else:
            cells = [cells[0] + " (target 60%)" + bench.verdict(ratios[0], 0.60), "", ""]
        print_row(f"{model}:{rows}", memory, concurrency, f"{served:.0f}", *cells)


def tiny(bench: Bench) -> None:
    print_head("Protocol", "Concurrency", "Requests/s", "p50, us", "p99, us")
    model = shutil.copy(bench.options.models / "tiny_int8.onnx", bench.work)
    with bench.serving(model, "--device", "cpu"):
        for protocol, concurrency in (("http", 1), ("http", 8), ("http", 32), ("grpc", 32)):
            (row,) = bench.load("tiny_int8", str(concurrency), protocol=protocol)
            rate = row["Inferences/Second"]
            note = bench.verdict(rate, 15_000) if (protocol, concurrency) == ("http", 32) else ""
            print_row(protocol, concurrency, f"{rate:.0f}{note}", int(row["p50 latency"]), int(row["p99 latency"]))


PARTS = {"shares": shares, "sweep": sweep, "tiny": tiny}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, metavar="MODELS")
    parser.add_argument("--build", type=Path, default=Path("build/release"))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="all but tiny need a GPU")
    parser.add_argument("--client", help="a command with perf_analyzer's flags (default: keelrt perf)")
    parser.add_argument("--window", type=int, default=1000, metavar="MS", help="of each measurement")
    parser.add_argument("--level", type=int, default=3, help="of keelrt build")
    parser.add_argument("--work", type=Path, help="a folder that keeps the engines for the next run")
    parser.add_argument("--verbose", action="store_true", help="show the client's reports")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, options.work or Path(scratch))
        bench.work.mkdir(parents=True, exist_ok=True)
        served = [part for part in options.parts if part in ("shares", "sweep")]
        if served:
            for model in MAX_BATCH:
                bench.plan(model)
            with bench.serving(bench.work / "gpu", "--device", "cuda:0", "--allow-shared-memory"):
                for part in served:
                    PARTS[part](bench)
        for part in options.parts:
            if part not in served:
                PARTS[part](bench)
    sys.exit(MISSED if bench.has_missed else 0)


if __name__ == "__main__":
    main()
