"""Times `keelrt run --images` beside PyTorch's DataLoader: photo-like JPEGs through resnet50, into a .npy file.

Both get every hardware thread, the same precision, and files in the page cache. Neither's time includes loading the
model. The exit code is 1 if their results differ. The files go to $TMPDIR.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.remote import Remote
from models.photos import make_photos

# Relative L2 error, as for any model in fp16.
MOST_ERROR = 0.01


@dataclass
class Run:
    seconds: float
    command_seconds: float
    peak_megabytes: float
    log: str


def run_keelrt(options: argparse.Namespace, folder: Path, output: Path) -> Run:
    command = [options.build / "bin/keelrt", "run", options.model, "--images", folder, "--output", output]
    command += ["--device", options.device, "--precision", options.precision]
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        log = process.stderr.read() if process.stderr else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0 or not (found := re.search(r"images in ([\d.]+) s", log)):
        sys.exit(log)
    return Run(float(found[1]), time.perf_counter() - start, usage.ru_maxrss / 1024, log)


def time_keelrt(options: argparse.Namespace, paths: list[Path], work: Path) -> float:
    tenth = work / "tenth"
    tenth.mkdir()
    for path in paths[: len(paths) // 10]:
        (tenth / path.name).hardlink_to(path)
    small = run_keelrt(options, tenth, work / "tenth.npy")
    runs = [run_keelrt(options, paths[0].parent, work / "keelrt.npy") for _ in range(options.rounds)]
    best = min(runs, key=lambda run: run.seconds)
    print(best.log)
    print(f"The whole command, with its load: {best.command_seconds:.2f} s")
    print(f"Peak memory: {small.peak_megabytes:.0f} MiB at {len(paths) // 10} images, ", end="")
    print(f"{max(run.peak_megabytes for run in runs):.0f} MiB at {len(paths)}", flush=True)
    return best.seconds


def compare(options: argparse.Namespace, work: Path) -> bool:
    paths = make_photos(work / "photos", options.images)
    os.sync()
    print(f"{len(paths)} JPEGs of {np.mean([path.stat().st_size for path in paths]) / 1e3:.0f} kB", flush=True)
    ours = time_keelrt(options, paths, work)

    # Only now, since a child's peak memory starts from its parent's.
    from peers.torch_loader import Peer

    peer, threads, agrees = Peer(options.device, options.precision), len(os.sched_getaffinity(0)), True
    print("\n| Pipeline | Seconds | Images/s | KeelRT's speed-up | Difference |\n|---|---|---|---|---|")
    print(f"| `keelrt run --images` | {ours:.2f} | {len(paths) / ours:.0f} | | |", flush=True)
    for form in options.peers:
        seconds = peer.seconds(paths, work / "peer.npy", form == "tuned", options.batch, threads, options.rounds)
        expected = np.load(work / "peer.npy")
        error = np.linalg.norm(np.load(work / "keelrt.npy") - expected) / np.linalg.norm(expected)
        agrees = agrees and bool(error < MOST_ERROR)
        row = f"{seconds:.2f} | {len(paths) / seconds:.0f} | {seconds / ours:.2f} | {error:.1e}"
        print(f"| DataLoader, {form} | {row} |", flush=True)
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    build = os.environ.get("KEELRT_BUILD_DIR") or Path(__file__).resolve().parents[2] / "build/release"
    parser.add_argument("--build", type=Path, default=build)
    parser.add_argument("--models", type=Path, default=Path.home() / ".cache/keelrt/models")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="fp16", choices=("fp32", "fp16"))
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--batch", type=int, default=64, help="of the peers")
    parser.add_argument("--rounds", type=int, default=2, help="the best counts")
    parser.add_argument("--peers", nargs="+", default=("tuned", "usual"), choices=("tuned", "usual"))
    options = parser.parse_args()
    options.model = options.models / "resnet50.onnx"
    if not options.model.exists():
        Remote("export", "models.suite.export", "resnet50", options.model, timeout=600).close()
    with tempfile.TemporaryDirectory() as work:
        sys.exit(0 if compare(options, Path(work)) else "The results differ.")


if __name__ == "__main__":
    main()
