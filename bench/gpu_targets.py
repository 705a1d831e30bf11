"""Measures KeelRT's tuned engines against each of its speed targets on a GPU, and prints the tables in Markdown.

It needs what compare.py does. Exits with 1 if an answer is wrong or a step fails, and with 3 if a target is missed.
"""

import argparse
import dataclasses
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from pathlib import Path

from harness import page, remote
from harness.cases import GPU_CASES, Case, Settings, select
from harness.forms import attempt
from harness.gpu_contests import TABLES, Contest, Table
from harness.gpu_costs import Costs, Findings
from harness.on_gpu import side_by_side
from harness.remote import Remote, RemoteError
from harness.report import progress, write_document
from harness.results import KEELRT, Result
from models import outside
from models.exports import exporting

PARTS = (*TABLES, "builds", "profiles", "shapes")
EXACT_MODELS = ("resnet50", "bert_base")  # those of the fp32, tf32 and fma tables
PROFILE_MODELS = ("resnet50", "bert_base")


def make_parser() -> argparse.ArgumentParser:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    build = os.environ.get("KEELRT_BUILD_DIR") or Path(__file__).resolve().parent.parent / "build/release"
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=outside.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="MODEL or MODEL:BATCH of the suite (default: all 13)")
    add("--outside", nargs="+", default=[], metavar="NAME", help="architectures outside the suite; see below")
    add(
        "--parts", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=f"of {', '.join(PARTS)} (default: all)"
    )
    add("--no-compile", action="store_true", help="leave out torch.compile, which takes most of the preparation")
    add("--wait-for", type=Path, metavar="FILE", help="prepare now, but tune and time only once this file exists")
    add("--device", default="cuda", help="cuda (the default) or cuda:N")
    add("--shape-count", type=int, default=1000, help="of the part `shapes` (default: 1000)")
    add("--rounds", type=int, default=3, help="turns of each engine (default: 3)")
    add("--seconds", type=float, default=0.04, help="the least length of a turn, which has 34 calls or more")
    add("--timeout", type=float, default=200, help="seconds before a process is taken to hang (default: 200)")
    add("--json", type=Path, metavar="FILE", help="write all results, with per-kernel profiles, after each step")
    add("--page", action="store_true", help=f"write each part as the table gpu-PART of {page.PAGE}")
    add("--models", type=Path, default=cache / "keelrt/models", help="where models are kept (default: %(default)s)")
    add("--build", type=Path, default=build, help="a build folder or a packed copy (default: %(default)s)")
    return parser


def tables_of(case: Case) -> list[str]:
    if isinstance(case, outside.OutsideCase):
        return ["outside"]
    exact = ["fp32", "tf32", "fma"] if case.model in EXACT_MODELS else []
    return ["suite", "mma", *exact, *(["int8"] if case == Case("resnet50", 32) else [])]


def findings_of(table: Table, results: list[Result]) -> Findings:
    """A share of the roofline is the greater of the shares of the arithmetic and the bandwidth ceilings."""
    found = Findings(table.title)
    ratios: dict[str, list[float]] = {}
    for result in results:
        row = {"Case": str(result.case)} | {
            f"{name}, ms": f"{each.median_ms:.4g}" for name, each in result.timings.items()
        }
        for rival, ratio in result.speedups().items():
            if rival not in table.rivals:
                continue
            row[f"Over {rival}"] = f"{ratio:.2f}x"
            ratios.setdefault(rival, []).append(ratio)
            if rival == table.rivals[0] and ratio < table.least_each:
                found.misses.append(f"{result.case} is at {ratio:.3f}, under {table.least_each}")
        if shares := result.shares():
            bound = max(shares, key=lambda work: shares[work])
            row["Of the roofline"] = f"{shares[bound]:.0%} ({'arithmetic' if bound == 'flops' else 'memory'})"
        for accuracy in result.accuracy.values():
            row |= {"Error": f"{accuracy.error:.1e}", "Limit": f"{accuracy.limit:.1e}"}
        found.rows.append(row)
        found.misses += [f"FAILED {result.case}: {failure}" for failure in result.failures]
    means = {rival: statistics.geometric_mean(each) for rival, each in ratios.items() if len(each) == len(results)}
    if len(results) > 1:
        found.rows.append(
            {"Case": "Geometric mean"} | {f"Over {rival}": f"**{mean:.2f}x**" for rival, mean in means.items()}
        )
    if table.rivals[0] not in means:
        found.misses.append(f"not every case was timed beside {table.rivals[0]}")
    elif means[table.rivals[0]] < table.least_mean:
        found.misses.append(f"the mean is {means[table.rivals[0]]:.3f}, under {table.least_mean}")
    if known := next((result for result in results if result.ceilings), None):
        flops, traffic = known.ceilings["flops_per_second"], known.ceilings["bytes_per_second"]
        found.title += (
            f" ({known.engines[KEELRT]['device_name']}; {flops / 1e12:.0f} TFLOP/s, {traffic / 1e12:.2f} TB/s)"
        )
    return found


def markdown(found: Findings) -> str:
    return (
        f"### {found.title}\n\n{page.markdown(found.rows)}\n\n"
        + "\n".join(f"MISSED: {miss}" for miss in found.misses or ())
        + ("\n" if found.misses else "Met.\n")
    )


class Measurement:
    def __init__(self, arguments: argparse.Namespace, settings: Settings, folder: Path) -> None:
        self.arguments, self.settings = arguments, settings
        self.costs = Costs(settings, arguments.build / "bin/keelrt", folder, folder / "timings")
        self.results: dict[str, list[Result]] = {}
        self.other_findings: dict[str, Findings] = {}
        self._ours: Remote | None = None

    def run(self, cases: list[Case], others: list[Case]) -> None:
        parts = self.arguments.parts
        contests = [
            Contest(case, tables, self.settings, self.costs.timing_cache)
            for case in cases + others
            if (tables := [name for name in tables_of(case) if name in parts])
        ]
        self._prepare(cases, contests)
        while self.arguments.wait_for and not self.arguments.wait_for.exists():
            time.sleep(0.05)

        # The builds come first, since they must find the cache cold.
        models = list(dict.fromkeys(case.model for case in cases))
        self._find("builds", lambda: self.costs.builds(models))
        ceilings: dict[str, dict[str, float]] = {}
        for contest in contests:
            for name, result in contest.measure(self._engines(), ceilings).items():
                self.results.setdefault(name, []).append(result)
                times = [f"{title} {timing.median_ms:.4g} ms" for title, timing in result.timings.items()]
                progress(f"{name} {result.case}: {'; '.join(times + result.failures)}")
            self._write_json()
        ranged = [model for model in PROFILE_MODELS if model in models]
        self._find("profiles", lambda: self.costs.profiles(ranged, self._engines()))
        self._drop_engines()
        self._find("shapes", lambda: self.costs.new_shapes(ranged, self.arguments.shape_count))

    def findings(self) -> dict[str, Findings]:
        timed = {name: findings_of(table, self.results[name]) for name, table in TABLES.items() if name in self.results}
        return timed | self.other_findings

    def _prepare(self, cases: list[Case], contests: list[Contest]) -> None:
        def preload() -> None:
            wait(exports.values())
            builds = [how for contest in contests for name in contest.tables for how in contest.builds(name).values()]
            with suppress(RemoteError):  # Each engine's failure is reported when its turn comes.
                attempt(self._engines(), "preload", [how for how in dict.fromkeys(builds) if how.level == 0])

        needed = cases + [each for contest in contests for each in contest.exported_cases()]
        with exporting(needed, self.settings) as exports:
            side_by_side([preload, *(partial(contest.prepare, exports) for contest in contests)])
        progress("all is prepared")

    def _engines(self) -> Remote:
        if not (self._ours and self._ours.is_alive):
            self._ours = Remote(KEELRT, "harness.forms.KeelrtForms", self.settings, timeout=self.settings.timeout)
        return self._ours

    def _drop_engines(self) -> None:
        if self._ours:
            self._ours.close()
        self._ours = None

    def _find(self, part: str, measure: Callable[[], Findings]) -> None:
        if part not in self.arguments.parts:
            return
        try:
            found = measure()
        except RemoteError as error:
            found = Findings(part, misses=[f"FAILED: {error}"])
        progress(f"{part}: {found.rows} {found.misses}")
        if found.rows or found.misses:
            self.other_findings[part] = found
        self._write_json()

    def _write_json(self) -> None:
        if not (path := self.arguments.json):
            return
        cases = {
            name: [dataclasses.asdict(each) | {"case": str(each.case)} for each in results]
            for name, results in self.results.items()
        }
        tables = [dataclasses.asdict(found) for found in self.findings().values()]
        write_document(path, {"tables": tables, "cases": cases})


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    try:
        cases = [case for case in select(GPU_CASES, arguments.cases) if case.in_mean and case.unquantised == case]
        others = [case for name in arguments.outside for case in outside.cases_named(name)]
    except ValueError as error:
        parser.error(str(error))
    if not (arguments.build / "python/keelrt").is_dir() or not (arguments.build / "bin/keelrt").exists():
        parser.error(
            f"{arguments.build} lacks the Python package or the command; run scripts/build.sh, or give --build"
        )
    settings = Settings(
        arguments.device,
        "fp16",
        (),
        1,
        not arguments.no_compile,
        arguments.rounds,
        arguments.seconds,
        arguments.timeout,
        arguments.models,
    )
    sys.path.insert(0, str(arguments.build.resolve() / "python"))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the tables so far are printed
    with tempfile.TemporaryDirectory() as folder:
        measurement = Measurement(arguments, settings, Path(folder))
        try:
            measurement.run([] if set(arguments.parts) == {"outside"} else cases, others)
        finally:
            remote.kill_all()
            print(*map(markdown, measurement.findings().values()), sep="\n", flush=True)
    misses = [miss for found in measurement.findings().values() for miss in found.misses]
    if any(miss.startswith("FAILED") for miss in misses):
        return 1
    if arguments.page:
        for part, found in measurement.findings().items():
            page.write_table(f"gpu-{part}", found.rows, f"{found.title}:")
    return 3 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
