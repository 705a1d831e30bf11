"""What a comparison found, and the rules by which an answer is right."""

import math
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness.cases import Array, Case
from harness.remote import RemoteError
from harness.timing import Timing

KEELRT = "KeelRT"
FP32_LIMIT = 2e-4
INT8_FACTOR = 1.2  # times ONNX Runtime's error, both against the model before it was quantised
BEST_PEER = "the faster peer"
REDUCED_LIMIT = 1e-2  # or twice PyTorch's own error at that precision


def relative_error(output: Array, reference: Array) -> float:
    """The L2 norm of the difference over that of the reference; infinite for a wrong shape or a NaN."""
    if output.shape != reference.shape:
        return math.inf
    exact = reference.astype(np.float64)
    error = float(np.sqrt(np.square(output - exact).sum() / np.square(exact).sum()))
    return error if math.isfinite(error) else math.inf


@dataclass(frozen=True)
class Accuracy:
    error: float
    limit: float
    peer_error: float | None


@dataclass
class Result:
    case: Case
    failures: list[str] = field(default_factory=list)
    absent_peers: dict[str, str] = field(default_factory=dict)  # those that cannot run the model, and why
    accuracy: dict[str, Accuracy] = field(default_factory=dict)  # KeelRT's, by precision
    timings: dict[str, Timing] = field(default_factory=dict)  # by engine
    engines: dict[str, dict[str, Any]] = field(default_factory=dict)  # version, load time, peak memory
    profile: list[dict[str, Any]] = field(default_factory=list)
    ceilings: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except RemoteError as error:
            self.failures.append(str(error))

    def judge(self, precision: str, error: float, peer_error: float | None = None) -> None:
        limit = FP32_LIMIT if precision == "fp32" else REDUCED_LIMIT
        if precision != "fp32" and peer_error is not None and math.isfinite(peer_error):
            limit = max(limit, 2 * peer_error)
        if precision == "int8" and peer_error is not None:
            limit = INT8_FACTOR * peer_error
        self.accuracy[precision] = Accuracy(error, limit, peer_error)
        if not error < limit:
            self.failures.append(f"wrong answer in {precision}: the error is {error:.2e} and the limit {limit:.2e}")

    def speedups(self) -> dict[str, float]:
        """Each peer's time over KeelRT's and, if there are several, the least of those."""
        if KEELRT not in self.timings:
            return {}
        ours = self.timings[KEELRT].median_ms
        ratios = {peer: timing.median_ms / ours for peer, timing in self.timings.items() if peer != KEELRT}
        return ratios | (
            {BEST_PEER: min(ratios.values())} if ratios and len(ratios) + len(self.absent_peers) > 1 else {}
        )

    def spread(self) -> tuple[float, float] | None:
        """The least and the greatest speed-up over the fastest peer in any one round."""
        peers = [timing for peer, timing in self.timings.items() if peer != KEELRT]
        if KEELRT not in self.timings or not peers:
            return None
        theirs = min(peers, key=lambda timing: timing.median_ms).round_medians_ms
        ratios = [peer / ours for peer, ours in zip(theirs, self.timings[KEELRT].round_medians_ms, strict=True)]
        return min(ratios), max(ratios)

    def shares(self) -> dict[str, float]:
        """The work of KeelRT's kernels over the time of a whole run, as a share of each ceiling."""
        if not (self.profile and self.ceilings and KEELRT in self.timings):
            return {}
        seconds = self.timings[KEELRT].median_ms / 1e3
        return {
            work: sum(step[work] for step in self.profile) / seconds / self.ceilings[f"{work}_per_second"]
            for work in ("flops", "bytes")
        }


def mean_speedups(results: list[Result]) -> dict[str, dict[str, float]]:
    """For each peer, the geometric mean over the cases that passed, and their number."""
    ratios: dict[str, list[float]] = {}
    for result in results:
        if result.case.in_mean and not result.failures:
            for peer, ratio in result.speedups().items():
                ratios.setdefault(peer, []).append(ratio)
    return {peer: {"speedup": statistics.geometric_mean(each), "cases": len(each)} for peer, each in ratios.items()}
