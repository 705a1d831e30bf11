"""Times the suite on this build and on an earlier one, in turn, and compares their outputs.

    PYTHONPATH=bench python bench/studies/earlier_build.py EARLIER_BUILD [CASE...] [--device cuda]

On a GPU, in fp16, it also compares tuned engines, and checks that this build runs the earlier one's engine files and
timing caches with the tactics that they record. Exits with 1 if they differ, and with 3 if a case has become slower.
"""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import compare
from harness import page
from harness.cases import CPU_CASES, GPU_CASES, Array, Case, Settings, select
from harness.forms import Build, KeelrtForms, time_forms
from harness.on_gpu import side_by_side
from harness.remote import Remote
from harness.results import relative_error
from harness.timing import Timed, time_in_turn
from models.exports import exporting

MOST_SLOWDOWN = 0.02
EARLIER, NOW = "Earlier", "Now"


class OnCpu(Timed):
    def __init__(self, build: Path, case: Case, settings: Settings) -> None:
        sys.path.insert(0, str(build / "python"))
        import keelrt

        options = keelrt.SessionOptions(intra_op_num_threads=settings.threads)
        self.run: Callable[[], Any] = partial(
            keelrt.InferenceSession(settings.path(case), options).run, None, case.feed()
        )

    def output(self) -> Any:
        return self.run()[0]


class OnGpu(KeelrtForms):
    def __init__(self, build: Path, settings: Settings) -> None:
        sys.path.insert(0, str(build / "python"))
        super().__init__(settings)

    def save(self, path: Path) -> None:
        self.session.save(path)


class Comparison:
    """Where a process's memory lies moves its speed by a percent or two, so each pass has new processes."""

    def __init__(self, builds: dict[str, Path], settings: Settings, folder: Path) -> None:
        self.builds, self.settings, self.folder = builds, settings, folder
        self.times: dict[tuple[Case, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self.outputs: dict[tuple[Case, str], dict[str, Array]] = defaultdict(dict)
        self.failures: list[str] = []

    def pass_on_cpu(self, cases: list[Case]) -> None:
        for case in cases:
            engines = [self._start(name, "OnCpu", case) for name in self.builds]
            timings = time_in_turn(engines, self.settings, 2, self.failures, self.settings.timeout)
            for engine in engines:
                self.times[case, "untuned"][engine.label] += timings[engine.label].round_medians_ms
                self.outputs[case, "untuned"][engine.label] = engine.call("output")
                engine.close()

    def pass_on_gpu(self, cases: list[Case], checks_files: bool) -> None:
        engines = {name: self._start(name, "OnGpu") for name in self.builds}
        untuned = {case: Build(self.settings.path(case), level=0) for case in cases}
        side_by_side([partial(each.call, "preload", list(set(untuned.values()))) for each in engines.values()])
        for case in cases:
            self._compare(case, "untuned", engines, dict.fromkeys(engines, untuned[case]))
            tuned = {name: replace(untuned[case], level=3, timing_cache=self.folder / name) for name in engines}
            kernels = self._compare(case, "tuned", engines, tuned)
            if checks_files:
                self._check_files(case, engines, tuned[EARLIER], kernels[EARLIER])
            for engine in engines.values():
                engine.call("clear")
        for engine in engines.values():
            engine.close()

    def rows(self) -> page.Rows:
        rows = []
        for (case, form), times in self.times.items():
            earlier, now = (statistics.median(times[name]) for name in (EARLIER, NOW))
            outputs = self.outputs[case, form]
            row = {"Case": str(case), "Form": form, "Earlier, ms": f"{earlier:.4g}", "Now, ms": f"{now:.4g}"}
            row["Change"] = f"{now / earlier - 1:+.1%}" + (" SLOWER" if now > earlier * (1 + MOST_SLOWDOWN) else "")
            rows.append(row | {"Difference": f"{relative_error(outputs[NOW], outputs[EARLIER]):.1e}"})
        return rows

    def _start(self, name: str, kind: str, *arguments: object) -> Remote:
        factory, settings = f"studies.earlier_build.{kind}", self.settings
        return Remote(name, factory, self.builds[name], *arguments, settings, timeout=settings.timeout)

    def _compare(
        self, case: Case, form: str, engines: dict[str, Remote], how: dict[str, Build]
    ) -> dict[str, list[str]]:
        """Returns each build's kernels."""
        kernels = {}
        for name, engine in engines.items():
            self.outputs[case, form][name], _, profile = engine.call("build", name, case, how[name])
            kernels[name] = [step["kernel"] for step in profile]
        for name, timing in time_forms(engines, self.settings).items():
            self.times[case, form][name] += timing.round_medians_ms
        return kernels

    def _check_files(self, case: Case, engines: dict[str, Remote], how: Build, kernels: list[str]) -> None:
        path = self.folder / "earlier.plan"
        engines[EARLIER].call("save", path)
        for what, method, source in (("engine file", "load", path), ("timing cache", "build", how)):
            profile = engines[NOW].call(method, what, case, source)[2]
            if lost := set(kernels) - {step["kernel"] for step in profile}:
                self.failures.append(f"{case}: from the earlier {what}, no step runs {', '.join(sorted(lost))}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, usual = parser.add_argument, compare.make_parser().get_default
    add("earlier", type=Path, help="a build folder or a packed copy")
    add("cases", nargs="*", metavar="CASE", help="MODEL or MODEL:BATCH (default: the device's suite)")
    add("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    add("--passes", type=int, default=3, help="pairs of processes for each case (default: 3)")
    add("--models", type=Path, default=usual("models"), help="where models are kept (default: %(default)s)")
    add("--build", type=Path, default=usual("build"), help="the new build (default: %(default)s)")
    given = parser.parse_intermixed_args()
    on_cpu = given.device == "cpu"
    cases = [case for case in select(CPU_CASES if on_cpu else GPU_CASES, given.cases) if on_cpu or case.in_mean]
    settings = Settings(given.device, "fp16", (), 2, False, 4, 0.1 if on_cpu else 0.02, 200, given.models)
    with exporting(cases, settings) as exports:
        for export in exports.values():
            export.result()
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison({EARLIER: given.earlier.resolve(), NOW: given.build.resolve()}, settings, Path(folder))
        for number in range(given.passes):
            if on_cpu:
                comparison.pass_on_cpu(cases)
            else:
                comparison.pass_on_gpu(cases, checks_files=number == 0)
    rows = comparison.rows()
    print(page.markdown(rows), *comparison.failures, sep="\n")
    return 1 if comparison.failures else 3 if any(row["Change"].endswith("SLOWER") for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
