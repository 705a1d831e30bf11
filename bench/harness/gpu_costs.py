"""What building and changing shapes cost on a GPU. Each function gives the rows of one table, and its misses."""

import ctypes
import re
import statistics
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from harness.cases import GPU_CASES, Case, Settings
from harness.forms import Build, time_forms
from harness.remote import Remote, RemoteError

MOST_BUILD_SECONDS, MOST_WARM_SECONDS, MOST_START_SECONDS = 20, 3, 1.5
MOST_PROFILE_LOSS = 1.1
MOST_NEW_SHAPE_MS = 5
MOST_GROWTH_MIB = 64  # over the second half of the shapes
PROFILE = (1, 8, 32)


@dataclass
class Findings:
    title: str
    rows: list[dict[str, str]] = field(default_factory=list)
    misses: list[str] = field(default_factory=list)

    def limited(self, what: str, value: float, most: float, digits: int = 2) -> str:
        if not value < most:
            self.misses.append(f"{what} is {value:.{digits}f}, not under {most}")
        return f"{value:.{digits}f}"


@dataclass
class Costs:
    settings: Settings
    command: Path
    folder: Path  # for engine files and caches
    timing_cache: Path

    def builds(self, models: list[str]) -> Findings:
        found = Findings("`keelrt build --precision fp16` and a first result, from the start of the process")
        for model in models:
            case = max((case for case in GPU_CASES if case.model == model), key=lambda case: case.batch)
            engine = self.folder / f"{model}.plan"
            flags = ["--shapes", _shapes(case), "--timing-cache", str(self.timing_cache)]
            cold, warm = (self._build(case, engine, flags) for _ in range(2))
            first = replace_batch(case, 1)
            start = statistics.median(
                self._seconds("run", str(engine), "--shapes", _shapes(first))
                for _ in range(3 if model == "resnet50" else 1)
            )
            engine.unlink()
            found.rows.append(
                {
                    "Case": str(case),
                    "Build, s": found.limited(f"the build of {case}", cold, MOST_BUILD_SECONDS),
                    "With a warm cache, s": found.limited(f"the warm build of {case}", warm, MOST_WARM_SECONDS),
                    "First result, s": found.limited("the first result", start, MOST_START_SECONDS)
                    if model == "resnet50"
                    else f"{start:.2f}",
                }
            )
        return found

    def profiles(self, models: list[str], ours: Remote) -> Findings:
        """The engine with the profile is built without the cache, so it shares no records with the static ones."""
        found = Findings("An engine for batches 1 to 32, with 8 as opt, over static engines, in fp16")
        for model in models:
            engine = self.folder / f"{model}-profile.plan"
            cases = [Case(model, batch) for batch in PROFILE]
            flags = [
                f"--{which}-shapes={_shapes(case)}" for which, case in zip(("min", "opt", "max"), cases, strict=True)
            ]
            seconds = self._build(cases[0], engine, flags)
            row = {"Model": model, "Build, s": found.limited(f"the build of {model}", seconds, MOST_BUILD_SECONDS)}
            for case in cases:
                ours.call("build", "static", case, Build(self.settings.path(case), timing_cache=self.timing_cache))
                ours.call("load", "profile", case, engine)
                times = time_forms({"static": ours, "profile": ours}, self.settings)
                ratio = times["profile"].median_ms / times["static"].median_ms
                row[f"Time at {case.batch}"] = found.limited(f"the ratio of {case}", ratio, MOST_PROFILE_LOSS, 3)
                ours.call("clear")
            found.rows.append(row)
        return found

    def new_shapes(self, models: list[str], count: int) -> Findings:
        found = Findings(
            "What a shape's first run takes beyond a later one, and memory after half and all of the shapes"
        )
        for model in models:
            engine = self.folder / f"{model}-profile.plan"
            source = engine if engine.exists() else self.settings.path(Case(model, 1))
            with Remote(
                "KeelRT", "harness.gpu_costs.ShapeStream", source, self.settings, timeout=self.settings.timeout
            ) as stream:
                extra_ms, half, end = stream.call("run", model, count)
            row = {"Model": model, "Shapes": str(len(extra_ms)), "Median, ms": f"{statistics.median(extra_ms):.2f}"}
            row["99th percentile, ms"] = found.limited(
                f"a new shape of {model}", float(np.percentile(extra_ms, 99)), MOST_NEW_SHAPE_MS
            )
            row["Most, ms"] = f"{max(extra_ms):.2f}"
            for place in half:
                row[f"{place}, MiB"] = f"{half[place]:.0f}, {end[place]:.0f}"
                found.limited(f"the growth of {model}'s {place} memory", end[place] - half[place], MOST_GROWTH_MIB)
            found.rows.append(row)
        return found

    def _build(self, case: Case, engine: Path, flags: list[str]) -> float:
        return self._seconds("build", str(self.settings.path(case)), "-o", str(engine), "--precision", "fp16", *flags)

    def _seconds(self, *arguments: str) -> float:
        command = [str(self.command), *arguments, "--device", self.settings.device]
        start = time.perf_counter()
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=self.settings.timeout)
        except subprocess.TimeoutExpired as error:
            raise RemoteError(str(error)) from None
        if done.returncode != 0:
            raise RemoteError(f"keelrt {' '.join(arguments)}: {done.stderr.strip()}")
        return time.perf_counter() - start


def replace_batch(case: Case, batch: int) -> Case:
    return case if case.model == "stylegan2" else Case(case.model, batch)


def _shapes(case: Case) -> str:
    return ",".join(f"{name}:{'x'.join(map(str, array.shape))}" for name, array in case.feed().items())


class ShapeStream:
    """Runs an engine at shapes that it has never seen, in random order, in a process of its own."""

    def __init__(self, source: Path, settings: Settings) -> None:
        import keelrt

        self.session = keelrt.InferenceSession(source, keelrt.SessionOptions(device=settings.device, precision="fp16"))
        self.ordinal = int(settings.device.partition(":")[2] or 0)

    def run(self, model: str, count: int) -> tuple[list[float], dict[str, float], dict[str, float]]:
        """Batches are up to 32 and, for text, lengths up to 128. The largest shape runs first, as a warm-up."""
        largest = Case(model, PROFILE[-1]).feed()
        batch, length = largest["input"].shape[:2]
        lengths = range(2, length + 1) if "mask" in largest else [length]
        shapes = [(n, each) for n in range(1, batch + 1) for each in lengths][:-1]
        output = self.session.run(None, largest)[0]
        extra_ms, half = [], {}
        chosen = np.random.default_rng(0).permutation(shapes)[:count]
        for number, (n, each) in enumerate(chosen):
            feed = {name: self.session.to_device(array[:n, :each]) for name, array in largest.items()}
            buffers = {"output": self.session.to_device(output[:n, :each] if "mask" in largest else output[:n])}
            first, _, later = (self._milliseconds(buffers, feed) for _ in range(3))
            extra_ms.append(first - later)
            del feed, buffers
            if number == len(chosen) // 2:
                half = self._memory()
        return extra_ms, half, self._memory()

    def _milliseconds(self, buffers: dict[str, Any], feed: dict[str, Any]) -> float:
        start = time.perf_counter()
        self.session.run_into(buffers, feed)
        return (time.perf_counter() - start) * 1e3

    def _memory(self) -> dict[str, float]:
        """The GPU's figure is the whole card's, so nothing else may be allocating."""
        driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        if (
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), self.ordinal)
            or driver.cuCtxSetCurrent(context)
            or driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        ):
            raise OSError("the driver does not tell the GPU's memory")
        resident = re.findall(r"VmRSS:\s*(\d+) kB", Path("/proc/self/status").read_text())
        return {"GPU": (total.value - free.value) / 2**20, "Host": int(resident[0]) / 1024}
