"""Times KeelRT beside its peers on the suite and checks its outputs. Exits with 1 if any case fails.

It needs a Python with the packages of bench/environment.yml, which bench/run.sh provides. On the CPU the peers are
ONNX Runtime and, if installed, OpenVINO; on a GPU the peer is PyTorch under a CUDA graph.
"""

import argparse
import os
import re
import sys
from pathlib import Path

from harness import on_cpu, on_gpu, page, remote, report
from harness.cases import CPU_CASES, GPU_CASES, Case, Settings, select

PRECISIONS = ("fp32", "tf32", "fp16", "bf16")


def add_folder_flags(parser: argparse.ArgumentParser) -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    build = os.environ.get("KEELRT_BUILD_DIR") or Path(__file__).resolve().parent.parent / "build/release"
    add = parser.add_argument
    add("--models", type=Path, default=cache / "keelrt/models", help="where models are kept (default: %(default)s)")
    add("--build", type=Path, default=build, help="a build folder or a packed copy (default: %(default)s)")


def prepare_processes(build: Path) -> None:
    """The engines' processes inherit both settings. NumPy's idle threads would compete with theirs."""
    sys.path.insert(0, str(build.resolve() / "python"))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "cases",
        nargs="*",
        metavar="CASE",
        help="MODEL or MODEL:BATCH of the suite (default: all of the device's); wide (the wide suite) or "
        "wide/NAME:BATCH; on the CPU also real (published models), q4 (some with 4-bit weights), real/NAME, "
        "FILE.onnx=INPUTS.npz, or QUANTISED.onnx=INPUTS.npz=FLOAT.onnx",
    )
    add("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    add("--threads", type=int, default=2, help="of each engine on the CPU (default: 2)")
    add("--side-by-side", action="store_true", help="on the CPU, run cases at once, each on cores of its own")
    add("--precision", choices=PRECISIONS, help="what is timed on a GPU (default: fp16); fp32 is always checked")
    add("--check", choices=PRECISIONS, action="append", default=[], help="also check this precision on a GPU")
    add("--compile", action="store_true", help="put torch.compile under the peer's CUDA graph")
    add("--cuda-provider", action="store_true", help="add ONNX Runtime's as a peer; it needs onnxruntime-gpu")
    add("--rounds", type=int, default=3, help="turns of each engine (default: 3)")
    add("--seconds", type=float, help="the least length of a turn (default: 0.5 on the CPU, 0.1 on a GPU)")
    add("--timeout", type=float, default=100, help="seconds before a process is taken to hang (default: 100)")
    add("--json", type=Path, metavar="FILE", help="write all results, with per-kernel profiles, after each case")
    add_folder_flags(parser)
    page.add_flag(parser)
    return parser


def read_arguments(arguments: argparse.Namespace) -> tuple[list[Case], Settings]:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", arguments.device):
        raise ValueError(f"--device is cpu, cuda or cuda:N, not {arguments.device}")
    cpu = arguments.device == "cpu"
    if cpu and (arguments.precision not in (None, "fp32") or arguments.check or arguments.compile):
        raise ValueError("--precision, --check and --compile need --device cuda")
    if arguments.cuda_provider and (cpu or arguments.precision == "bf16"):
        raise ValueError("--cuda-provider needs --device cuda, and a precision other than bf16")
    if min(arguments.threads, arguments.rounds, arguments.timeout) <= 0:
        raise ValueError("--threads, --rounds and --timeout must be positive")
    if not (arguments.build / "python/keelrt").is_dir():
        raise ValueError(f"{arguments.build} holds no Python package; run scripts/build.sh, or give --build")
    if arguments.json and not arguments.json.parent.is_dir():
        raise ValueError(f"there is no folder {arguments.json.parent} for --json")
    return select(CPU_CASES if cpu else GPU_CASES, arguments.cases, arguments.models), Settings(
        device=arguments.device,
        precision=arguments.precision or ("fp32" if cpu else "fp16"),
        also_checked=tuple(arguments.check),
        threads=arguments.threads,
        compile_peer=arguments.compile,
        rounds=arguments.rounds,
        seconds=arguments.seconds or (0.5 if cpu else 0.1),
        timeout=arguments.timeout,
        models=arguments.models,
        side_by_side=arguments.side_by_side,
        cuda_provider=arguments.cuda_provider,
    )


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_intermixed_args()
    try:
        cases, settings = read_arguments(arguments)
    except ValueError as error:
        parser.error(str(error))

    prepare_processes(arguments.build)
    results = []
    try:
        for result in (on_cpu if settings.device == "cpu" else on_gpu).compare(cases, settings):
            results.append(result)
            times = [f"{name} {timing.median_ms:.4g} ms" for name, timing in result.timings.items()]
            report.progress(f"{result.case}: {'; '.join(times + result.failures) or 'right'}")
            if arguments.json:
                report.write_json(arguments.json, results, settings)
    finally:
        remote.kill_all()
    report.print_table(results, settings)
    has_failed = any(result.failures for result in results)
    if arguments.page and not has_failed:
        report.write_page(arguments.page, results, settings)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
