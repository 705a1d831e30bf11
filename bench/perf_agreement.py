"""Sets `keelrt perf` beside NVIDIA's perf_analyzer, in turn, on one server. Exits with 3 if they differ by over 10%."""

import argparse
import csv
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from serving import MISSED, Bench, print_head, print_row

LIMIT = 0.10
FIGURES = ("Inferences/Second", "p50 latency")
LOADS = (
    "http --concurrency-range 1",
    "http --concurrency-range 4 -b 4",
    "grpc --concurrency-range 4",
    "grpc --concurrency-range 8 -b 4 --shared-memory system",
    "http --request-rate-range {rate}",
)


def measure(command: list[str], table: Path) -> list[float]:
    # Any three windows count as stable, since the rounds' median is taken.
    done = subprocess.run([*command, "-f", table, "-s", "999"], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{shlex.join(command)} failed:\n{done.stdout}{done.stderr}")
    with table.open() as file:
        (row,) = csv.DictReader(file)
    return [float(row[figure]) for figure in FIGURES]


def compare(bench: Bench) -> bool:
    options, agrees, rate = bench.options, True, 0.0
    clients = [[str(options.build / "bin/keelrt"), "perf"], shlex.split(options.perf_analyzer)]
    print_head("Load", "Inferences/s", "perf_analyzer's", "Ratio", "p50, us", "perf_analyzer's", "Ratio")
    for pattern in options.loads:
        protocol, load = pattern.format(rate=max(round(rate), 1)).split(maxsplit=1)
        flags = ["-m", options.model.stem, "-i", protocol, "-u", bench.addresses[protocol], "-p", str(options.window)]
        rounds = [
            [measure([*client, *flags, *load.split()], bench.work / "run.csv") for client in clients]
            for _ in range(options.rounds)
        ]
        cells = []
        for figure in range(len(FIGURES)):
            ours, theirs = (statistics.median(each[client][figure] for each in rounds) for client in (0, 1))
            cells += [f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"]
            agrees = agrees and abs(ours / theirs - 1) <= LIMIT
        rate = rate or rounds[0][0][0] / 2  # half of what one client reaches
        print_row(f"`-i {protocol} {load}`", *cells)
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="with an open batch, and no other open size")
    parser.add_argument("--build", type=Path, default=Path(os.environ.get("KEELRT_BUILD_DIR", "build/release")))
    parser.add_argument("--perf-analyzer", default="perf_analyzer", metavar="COMMAND")
    parser.add_argument("--server-flags", default="", help="such as '--device cuda --precision fp16'")
    parser.add_argument("--loads", nargs="+", default=LOADS, help="each a protocol, and flags for one level of load")
    parser.add_argument("--window", type=int, default=1000, metavar="MS")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(options, Path(work))
        with bench.serving(options.model, "--allow-shared-memory", *shlex.split(options.server_flags)):
            sys.exit(0 if compare(bench) else MISSED)


if __name__ == "__main__":
    main()
