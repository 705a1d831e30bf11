"""Several forms of one model in one process, which saves starting a process and a GPU context for each."""

import dataclasses
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.cases import Array, Case, Settings
from harness.remote import Remote, RemoteError
from harness.timing import Timed, Timing, summarised

LEAST_CALLS = 34  # in a turn; three rounds then make a hundred


class TimedForms(Timed):
    def __init__(self) -> None:
        self.runs: dict[str, Callable[[], object]] = {}

    def attempt(self, method: str, *arguments: object) -> tuple[Any, str]:
        try:
            return getattr(self, method)(*arguments), ""
        except Exception as error:
            traceback.print_exc(limit=-3)
            return None, f"{type(error).__name__}: {error}"

    def take_turn_as(self, label: str, seconds: float) -> list[float]:
        self.run = self.runs[label]
        return self.take_turn(seconds, LEAST_CALLS)


def attempt(forms: Remote, method: str, *arguments: object) -> Any:
    """Like Remote.call, but an exception leaves the process and its other forms alive."""
    value, failure = forms.call("attempt", method, *arguments)
    if failure:
        raise RemoteError(f"{forms.label}, {method}: {failure}")
    return value


def time_forms(forms: dict[str, Remote], settings: Settings) -> dict[str, Timing]:
    """Alternates between the forms, so that a drifting machine treats them alike."""
    turns: dict[str, list[list[float]]] = {label: [] for label in forms}
    for number in range(settings.rounds):
        for label in list(forms)[:: -1 if number % 2 else 1]:
            turns[label].append(forms[label].call("take_turn_as", label, settings.seconds))
    return {label: summarised(each) for label, each in turns.items()}


@dataclass(frozen=True)
class Build:
    """How one of KeelRT's engines is made."""

    model: Path
    precision: str = "fp16"
    gpu_tier: str = ""
    level: int = 3
    timing_cache: Path | None = None


class KeelrtForms(TimedForms):
    """Inputs and outputs stay on the device, as the peer's do."""

    def __init__(self, settings: Settings) -> None:
        import keelrt

        super().__init__()
        self.keelrt, self.device = keelrt, settings.device
        self.session: Any = None
        self.untuned: dict[Build, Any] = {}

    def preload(self, builds: list[Build]) -> None:
        """Engines of level 0 time nothing and serve any shape, so they can be made early and side by side."""
        with ThreadPoolExecutor(4) as pool:
            self.untuned = dict(zip(builds, pool.map(lambda how: self._build(how, {}), builds), strict=True))

    def build(self, label: str, case: Case, how: Build) -> tuple[Array, dict[str, Any], list[dict[str, Any]]]:
        """Builds for the case's shapes. Returns the output of a replayed run, the engine's facts and its profile."""
        start = time.perf_counter()
        self.session = self.untuned.get(how) or self._build(
            how, {name: array.shape for name, array in case.feed().items()}
        )
        facts = {"version": self.keelrt.__version__, "build_seconds": time.perf_counter() - start}
        return self._make_ready(label, case, facts)

    def load(self, label: str, case: Case, engine: Path) -> tuple[Array, dict[str, Any], list[dict[str, Any]]]:
        self.session = self.keelrt.InferenceSession(engine, self.keelrt.SessionOptions(device=self.device))
        return self._make_ready(label, case, {"version": self.keelrt.__version__})

    def ceilings(self) -> dict[str, float]:
        """At the precision of the latest engine."""
        return dataclasses.asdict(self.session.measure_ceilings())

    def clear(self) -> None:
        self.runs.clear()
        self.run, self.session = lambda: None, None

    def _build(self, how: Build, shapes: dict[str, tuple[int, ...]]) -> Any:
        return self.keelrt.build(
            how.model,
            device=self.device,
            precision=how.precision,
            gpu_tier=how.gpu_tier,
            level=how.level,
            shapes=shapes,
            timing_cache=how.timing_cache,
        )

    def _make_ready(
        self, label: str, case: Case, facts: dict[str, Any]
    ) -> tuple[Array, dict[str, Any], list[dict[str, Any]]]:
        session = self.session
        feed = {name: session.to_device(array) for name, array in case.feed().items()}
        profile = [dataclasses.asdict(step) for step in session.profile(feed)]
        buffers = {"output": session.to_device(np.full_like(session.run(None, feed)[0], np.nan))}
        self.runs[label] = lambda: session.run_into(buffers, feed)
        for _ in range(4):
            self.runs[label]()
        return buffers["output"].numpy(), facts | dataclasses.asdict(session.info), profile
