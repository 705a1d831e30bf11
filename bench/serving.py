"""Measures `keelrt serve` against its targets, and prints the tables of docs/serving.md. Exits with 3 if one is missed.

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
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cases import Array

MISSED = 3
SIDES = {"seg1024": 1024, "resnet50": 224}
MAX_BATCH = {"seg1024": 4, "resnet50": 32}
OUTPUT_ROW_BYTES = {"seg1024": 4 << 20, "resnet50": 4000}

type Row = dict[str, float]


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
    print_head("seg1024 over", "Concurrency", "Images/s", "p50, ms", "p95, ms", "Queue, ms", "In, run, out, ms")
    for name, memory in (("HTTP", "none"), ("system shared memory", "system")):
        for row in bench.load("seg1024", "1:4", memory=memory):
            times = [f"{row[column] / 1000:.2f}" for column in ("p50 latency", "p95 latency", "Server Queue")]
            steps = ", ".join(f"{row[f'Server Compute {step}'] / 1000:.2f}" for step in ("Input", "Infer", "Output"))
            print_row(name, int(row["Concurrency"]), f"{row['Inferences/Second']:.0f}", *times, steps)


def shares(bench: Bench) -> None:
    print_head("Requests", "Shared memory", "Concurrency", "Images/s", "`keelrt bench`, images/s", "Share", "Target")
    for model, batch, memory, concurrency, engine_batch, flags, target in [
        ("seg1024", 1, "system", 8, 4, ["--copies"], 0.85),
        ("resnet50", 8, "system", 8, 32, ["--copies"], 0.85),
        ("resnet50", 1, "cuda", 128, 32, [], 0.60),
    ]:
        batches = {batch, engine_batch} if flags else {engine_batch}
        engine, best = max((bench.engine_rate(model, each, *flags), each) for each in batches)
        served = bench.load(model, str(concurrency), batch=batch, memory=memory)[0]["Inferences/Second"]
        baseline = f"{engine:.0f} (batch {best}{', with copies' if flags else ''})"
        share = f"{served / engine:.0%}{bench.verdict(served / engine, target)}"
        print_row(f"{model}:{batch}", memory, concurrency, f"{served:.0f}", baseline, share, f"{target:.0%}")


def overlap(bench: Bench) -> None:
    """Without the server: runs of one engine from several threads, each with its own pinned inputs and outputs."""
    sys.path.insert(0, str(bench.options.build / "python"))
    import keelrt

    library, gpu = ctypes.CDLL(str(bench.options.build / "lib/libkeelrt.so")), ctypes.c_void_p()
    library.keelrt_device_open(b"cuda:0", ctypes.byref(gpu))

    @contextlib.contextmanager
    def pinned(shape: Sequence[int]) -> Iterator[Array]:
        array, owner = np.random.default_rng(0).standard_normal(shape, np.float32), ctypes.c_void_p()
        memory = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
        if library.keelrt_device_pin_memory(gpu, *memory, ctypes.byref(owner)) != 0:
            print("The memory cannot be pinned.", file=sys.stderr)
        yield array
        library.keelrt_release(owner)

    def rate(session: keelrt.InferenceSession, model: str, ready: threading.Barrier) -> float:
        with (
            pinned((MAX_BATCH[model], 3, SIDES[model], SIDES[model])) as x,
            pinned(np.shape(session.run(None, {"input": x})[0])) as y,
        ):
            binding = session.io_binding()
            binding.bind_input("input", "cpu", 0, np.float32, x.shape, x.ctypes.data)
            binding.bind_output(session.get_outputs()[0].name, "cpu", 0, np.float32, y.shape, y.ctypes.data)
            for seconds in (0.1, bench.options.window / 1000):  # the first round warms up
                ready.wait(60)
                runs, start = 0, time.perf_counter()
                while (took := time.perf_counter() - start) < seconds:
                    session.run_with_iobinding(binding)
                    runs += 1
            ready.wait(60)
            return runs * MAX_BATCH[model] / took

    print_head("Engine", "Without copies, images/s", "With copies, from 1 thread", "From 2", "From 3")
    for model, batch in MAX_BATCH.items():
        session = keelrt.InferenceSession(bench.plan(model), keelrt.SessionOptions(device="cuda"))
        rates = [bench.engine_rate(model, batch)]
        for threads in (1, 2, 3):
            with ThreadPoolExecutor(threads) as pool:
                ready = threading.Barrier(threads)
                rates.append(
                    sum(each.result() for each in [pool.submit(rate, session, model, ready) for _ in range(threads)])
                )
        print_row(f"{model}:{batch}", *(f"{each:.0f}" for each in rates))


def tiny(bench: Bench) -> None:
    print_head("tiny_int8 over", "Concurrency", "Requests/s", "p50, us", "p99, us")
    model = shutil.copy(bench.options.models / "tiny_int8.onnx", bench.work)
    with bench.serving(model, "--device", "cpu"):
        for protocol, concurrency in (("http", 1), ("http", 8), ("http", 32), ("grpc", 32)):
            (row,) = bench.load("tiny_int8", str(concurrency), protocol=protocol)
            rate = row["Inferences/Second"]
            note = bench.verdict(rate, 15_000) if (protocol, concurrency) == ("http", 32) else ""
            print_row(protocol, concurrency, f"{rate:.0f}{note}", int(row["p50 latency"]), int(row["p99 latency"]))


PARTS = {"shares": shares, "sweep": sweep, "overlap": overlap, "tiny": tiny}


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
