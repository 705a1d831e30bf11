"""The one way in which every engine is timed: the wall-clock time of calls that return finished outputs."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from harness.cases import Settings
from harness.remote import Remote, RemoteError


@dataclass(frozen=True)
class Timing:
    median_ms: float
    round_medians_ms: list[float]
    calls: int


class Timed:
    """The base of each engine. It lives in the engine's process."""

    run: Callable[[], object]

    def take_turn(self, seconds: float, least_calls: int) -> list[float]:
        self._times_ms(seconds / 4, 1)  # Wakes threads, fills caches and raises clocks.
        times = self._times_ms(seconds, least_calls)
        wait_until_idle()
        return times

    def _times_ms(self, seconds: float, least_calls: int) -> list[float]:
        run, clock = self.run, time.perf_counter
        times: list[float] = []
        end = clock() + seconds
        while len(times) < least_calls or clock() < end:
            start = clock()
            run()
            times.append((clock() - start) * 1e3)
        return times


def wait_until_idle() -> None:
    """Threads spin for a while after a run, and would slow the engine whose turn is next."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.004:
            return


def time_in_turn(
    engines: list[Remote], settings: Settings, least_calls: int, failures: list[str], timeout: float
) -> dict[str, Timing]:
    """Alternates between the engines, so that a drifting machine treats them alike. One that fails drops out."""
    rounds: dict[str, list[list[float]]] = {engine.label: [] for engine in engines}
    for number in range(settings.rounds):
        for engine in engines[:: -1 if number % 2 else 1]:
            if engine.label not in rounds:
                continue
            try:
                limit = timeout + 2 * settings.seconds
                rounds[engine.label].append(engine.call("take_turn", settings.seconds, least_calls, timeout=limit))
            except RemoteError as error:
                failures.append(str(error))
                del rounds[engine.label]
    return {label: summarised(turns) for label, turns in rounds.items()}


def summarised(turns: list[list[float]]) -> Timing:
    times = [each for turn in turns for each in turn]
    return Timing(statistics.median(times), [statistics.median(turn) for turn in turns], len(times))
