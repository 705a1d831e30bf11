"""Times the workloads of bench/models/cliffs.py in KeelRT and ONNX Runtime on the CPU, with their loads and memory.

    bench/run.sh cliffs [--only REGEX] [--page TABLE]

Each library gets a fresh process. It loads the model, runs each input once, and then repeats the last. The peak is what
that adds to the process. It exits with 1 if the outputs differ, if KeelRT's load takes over twice ONNX Runtime's plus
50 ms, or if its peak is over 1.5 times ONNX Runtime's plus 50 MB.
"""

import argparse
import re
import sys
from pathlib import Path

from compare import add_folder_flags, prepare_processes
from harness import page
from harness.cases import Array
from harness.remote import Remote, RemoteError
from harness.results import relative_error
from models.cliffs import WORKLOADS

TIMEOUT = 300
ERROR_LIMIT = 2e-3
# A value that is rounded to the other step changes the range of the next layer's input.
INT8_ERROR_LIMIT = 2e-2

Figures = dict[str, float]


def measure(library: str, path: Path, threads: int) -> tuple[Figures, Array]:
    with Remote(library, "peers.engines.InTurn", library, path, threads, timeout=TIMEOUT) as engine:
        return engine.call("figures"), engine.call("output")


def misses(ours: Figures, theirs: Figures) -> list[str]:
    limits = {"load_ms": 2 * theirs["load_ms"] + 50, "peak_mb": 1.5 * theirs["peak_mb"] + 50}
    return [figure.partition("_")[0] for figure, limit in limits.items() if ours[figure] > limit]


def row_of(name: str, given: argparse.Namespace) -> dict[str, str]:
    path = given.models / "cliffs" / f"{re.sub(r'[^a-z0-9]+', '_', name.lower())}.onnx"
    if not path.exists():
        Remote("export", "models.cliffs.write", name, path, timeout=TIMEOUT).close()
    path.read_bytes()  # So that no load time includes the disk.
    (theirs, expected), (ours, output) = (measure(each, path, given.threads) for each in ("onnxruntime", "keelrt"))
    agrees = relative_error(output, expected) <= (INT8_ERROR_LIMIT if "int8" in name else ERROR_LIMIT)

    def both(figure: str) -> str:
        return " / ".join(f"{x:.3g}" if x < 100 else f"{x:.0f}" for x in (ours[figure], theirs[figure]))

    return {
        "Workload": name,
        "Speed-up": f"{theirs['repeat_ms'] / ours['repeat_ms']:.2f}x",
        "Repeat, ms": both("repeat_ms"),
        "First runs, ms": both("first_ms"),
        "Load, ms": both("load_ms"),
        "Peak, MB": both("peak_mb"),
        "Misses": ", ".join(misses(ours, theirs) + ([] if agrees else ["outputs"])),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression for the names of the workloads")
    parser.add_argument("--threads", type=int, default=2)
    add_folder_flags(parser)
    page.add_flag(parser)
    given = parser.parse_args()
    if given.page and given.only:
        parser.error("--page needs every workload, so it cannot go with --only")
    prepare_processes(given.build)
    rows: page.Rows = []
    for name in filter(re.compile(given.only).search, WORKLOADS):
        try:
            rows.append(row_of(name, given))
        except RemoteError as error:
            rows.append({"Workload": name, "Misses": str(error)})
        print("\n".join(page.markdown(rows).splitlines()[-1 if len(rows) > 1 else 0 :]), flush=True)
    if given.page:
        page.write_table(given.page, rows)
    return int(any(row["Misses"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
