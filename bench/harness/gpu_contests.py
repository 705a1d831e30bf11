"""KeelRT's tuned engines beside PyTorch, for each table of gpu_targets.py.

Preparation runs side by side: exports, references, and the peers' loading and compiling. After that one thing at a time
has the GPU: each engine's tuning, cuDNN's search, and the timing.
"""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.cases import Array, Case, Settings
from harness.forms import Build, attempt, time_forms
from harness.on_gpu import SAME_WEIGHTS_LIMIT
from harness.remote import Remote, RemoteError
from harness.report import progress
from harness.results import KEELRT, Result, relative_error
from models.outside import OutsideCase

GRAPH, COMPILED, UNTUNED, HALF = "CUDA graph", "Compiled", "Untuned", "fp16"


@dataclass(frozen=True)
class Table:
    title: str
    precision: str
    rivals: tuple[str, ...]  # the first is the one that the target is about
    least_mean: float = 0
    least_each: float = 0
    gpu_tier: str = ""
    level: int = 3


TABLES = {
    "suite": Table("The suite in fp16", "fp16", (COMPILED, GRAPH, UNTUNED), least_mean=1.3, least_each=1),
    "outside": Table("Outside the suite, in fp16", "fp16", (COMPILED, GRAPH), least_mean=1.15),
    "mma": Table("The mma tier, forced and untuned, in fp16", "fp16", (GRAPH,), least_mean=1, gpu_tier="mma", level=0),
    "fma": Table("The fma tier, forced, in fp32", "fp32", (GRAPH,), least_each=0.8, gpu_tier="fma"),
    "fp32": Table("fp32", "fp32", (GRAPH,), least_each=1),
    "tf32": Table("tf32", "tf32", (GRAPH,), least_each=1),
    "int8": Table("int8 against KeelRT's own fp16", "fp16", (HALF,), least_each=1.3),
}


@dataclass
class Contest:
    """One case, in each table that it belongs to. A failure is noted, and whatever does not depend on it goes on."""

    case: Case
    tables: list[str]
    settings: Settings
    timing_cache: Path
    peer: Remote | None = None
    references: dict[str, Array] = field(default_factory=dict)  # by model
    failures: list[str] = field(default_factory=list)
    lost_forms: dict[str, str] = field(default_factory=dict)  # of the peer: the reason, by label
    peer_forms: dict[str, tuple[str, bool]] = field(init=False)  # by label: the precision, and whether it is compiled

    def __post_init__(self) -> None:
        self.peer_forms = {
            self._label(name, rival): (TABLES[name].precision, rival == COMPILED)
            for name in self.tables
            for rival in TABLES[name].rivals
            if rival == GRAPH or (rival == COMPILED and self.settings.compile_peer)
        }

    @property
    def quantised(self) -> Case:
        return Case(f"{self.case.model}_int8", self.case.batch)

    def exported_cases(self) -> list[Case]:
        if isinstance(self.case, OutsideCase):
            return []
        return [self.case, self.quantised] if "int8" in self.tables else [self.case]

    def prepare(self, exports: dict[str, Future[None]]) -> None:
        def add_reference(case: Case) -> None:
            if case.model in exports:
                exports[case.model].result()
            alone = replace(self.settings, threads=max(1, len(os.sched_getaffinity(0)) // 8))
            with Remote("ONNX Runtime", "peers.engines.OnnxRuntime", case, alone, timeout=alone.timeout) as engine:
                self.references[case.model] = engine.call("output")

        with ThreadPoolExecutor(2) as pool:
            jobs = [pool.submit(add_reference, case) for case in self.exported_cases()]
            try:
                # The peer's process exports a model from outside the suite.
                self._prepare_peer(lambda: None if jobs else jobs.append(pool.submit(add_reference, self.case)), jobs)
            except RemoteError as error:
                self._fail(error)
        for job in jobs:
            if failure := job.exception():
                self._fail(failure)

    def _prepare_peer(self, when_started: Callable[[], None], jobs: list[Future[None]]) -> None:
        if not self.peer_forms:
            return
        peer = Remote("PyTorch", "peers.torch_peer.TorchPeer", self.case, self.settings, timeout=self.settings.timeout)
        when_started()
        sample = peer.call("first_sample")
        for label, (precision, compiled) in self.peer_forms.items():
            try:
                attempt(peer, "prepare", label, precision, compiled)
            except RemoteError as error:
                self._drop_form(label, error)
        jobs[0].result()
        if relative_error(sample, self.references[self.case.model][:1]) > SAME_WEIGHTS_LIMIT:
            raise RemoteError(f"{self.settings.path(self.case)} is not PyTorch's model here; delete it")
        self.peer = peer
        progress(f"{self.case} is prepared")

    def measure(self, ours: Remote, ceilings: dict[str, dict[str, float]]) -> dict[str, Result]:
        results = {name: Result(self.case, list(self.failures)) for name in self.tables}
        try:
            if self.case.model in self.references:
                self._measure(ours, results, ceilings)
        except RemoteError as error:
            for result in results.values():
                result.failures.append(str(error))
        if self.peer:
            self.peer.close()
        return results

    def builds(self, name: str) -> dict[str, Build]:
        """KeelRT's engines in one table, by label: any rival of its own, then the one that is judged."""
        table, path = TABLES[name], self.settings.path(self.case)
        how = Build(path, table.precision, table.gpu_tier, table.level, self.timing_cache if table.level else None)
        own = {UNTUNED: replace(how, level=0, timing_cache=None), HALF: how}
        judged = replace(how, model=self.settings.path(self.quantised)) if name == "int8" else how
        return {self._label(name, rival): own[rival] for rival in table.rivals if rival in own} | {name: judged}

    def _measure(self, ours: Remote, results: dict[str, Result], ceilings: dict[str, dict[str, float]]) -> None:
        reference = self.references[self.case.model]
        forms: dict[str, Remote] = {}
        peer_errors: dict[str, float] = {}
        if peer := self.peer:
            for label in self.peer_forms:
                try:
                    peer_errors[label] = relative_error(attempt(peer, "capture", label), reference)
                    forms[label] = peer
                except RemoteError as error:
                    self._drop_form(label, error)
        if self.quantised.model in self.references:
            peer_errors["int8"] = relative_error(self.references[self.quantised.model], reference)
        for name, result in results.items():
            with result.noting_failure():
                for label, how in self.builds(name).items():
                    output, facts, profile = attempt(ours, "build", label, self.case, how)
                    forms[label] = ours
                result.engines[KEELRT], result.profile = facts, profile
                if name == "int8":
                    result.judge("int8", relative_error(output, reference), peer_errors.get("int8"))
                    continue
                result.ceilings = ceilings[name] = ceilings.get(name) or ours.call("ceilings")
                result.judge(
                    how.precision, relative_error(output, reference), peer_errors.get(self._label(name, GRAPH))
                )
        timings = time_forms(forms, self.settings)
        for name, result in results.items():
            labels = {KEELRT: name} | {rival: self._label(name, rival) for rival in TABLES[name].rivals}
            result.timings = {title: timings[label] for title, label in labels.items() if label in timings}
            if reason := self.lost_forms.get(self._label(name, TABLES[name].rivals[0])):
                result.failures.append(reason)
            if peer and peer in forms.values():
                result.engines["PyTorch"] = peer.call("facts")
        ours.call("clear")

    def _drop_form(self, label: str, error: RemoteError) -> None:
        self.lost_forms.setdefault(label, f"{label}: {error}")
        progress(f"{self.case}, {label}: {error}")

    @staticmethod
    def _label(table: str, rival: str) -> str:
        return f"{rival} in {TABLES[table].precision}"

    def _fail(self, error: BaseException) -> None:
        self.failures.append(str(error))
        progress(f"{self.case}: {error}")
