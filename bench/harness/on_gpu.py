"""The comparison on a GPU: KeelRT, PyTorch and perhaps the CUDA provider, checked against ONNX Runtime on the CPU.

Exports, references, loading and the untimed checks all run side by side. Then whatever measures time, cuDNN's search
included, has the machine to itself.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.cases import Array, Case, Settings
from harness.forms import LEAST_CALLS
from harness.remote import Remote, RemoteError
from harness.report import progress
from harness.results import KEELRT, Result, relative_error
from harness.timing import time_in_turn
from models.exports import exporting

CUDA_PROVIDER = "ORT"
SAME_WEIGHTS_LIMIT = 5e-3  # Other weights give an error near 1.


def compare(cases: list[Case], settings: Settings) -> Iterator[Result]:
    ceilings: dict[str, float] = {}
    with exporting(cases, settings) as exports:
        trials = [Trial(Result(case, ceilings=ceilings), settings, exports[case.model]) for case in cases]
        side_by_side([job for trial in trials for job in trial.set_up_jobs()])
    progress("engines and references are ready")
    for trial in trials:
        trial.measure()
        yield trial.result


def side_by_side(jobs: list[Callable[[], None]]) -> None:
    """The jobs mostly wait for processes, and for each other, so each has a thread."""
    pool = ThreadPoolExecutor(len(jobs))
    futures = [pool.submit(job) for job in jobs]
    pool.shutdown(wait=False)
    for future in futures:
        future.result()


class Trial:
    """One case. A process that fails is noted in the result, and whatever does not need it goes on."""

    def __init__(self, result: Result, settings: Settings, exported: Future[None]) -> None:
        self.result, self.case, self.settings, self.exported = result, result.case, settings, exported
        # The tiny model, which PyTorch cannot run in 16 bits, is only checked in fp32.
        self.timed = settings.precision if self.case.in_mean else None
        others = ("fp32", *settings.also_checked) if self.timed else ("fp32",)
        self.untimed = [precision for precision in dict.fromkeys(others) if precision != self.timed]
        self.ours: Remote | None = None
        self.peer: Remote | None = None
        self.reference: Array | None = None
        self.outputs: dict[str, list[Array]] = {}  # KeelRT's, by precision
        self.peer_outputs: dict[str, Array] = {}
        self.peer_sample: Array | None = None

    def set_up_jobs(self) -> list[Callable[[], None]]:
        jobs = [self._noted(self._compute_reference), *(self._noted(self._check, each) for each in self.untimed)]
        return [*jobs, self._noted(self._start_ours), self._noted(self._start_peer)] if self.timed else jobs

    def measure(self) -> None:
        result, patience = self.result, self.settings.timeout / 4
        peer, self.peer = self.peer, None
        if peer:
            with result.noting_failure():
                self.peer_outputs[self.settings.precision] = peer.call("capture", "timed")
                self.peer = peer
        with ExitStack() as stack:
            engines = [engine for engine in (self.ours, self.peer) if engine]
            if self.peer and self.settings.cuda_provider:
                try:
                    engines.append(self._cuda_provider(stack))
                except RemoteError as error:
                    result.absent_peers[CUDA_PROVIDER] = str(error)
            result.timings = time_in_turn(engines, self.settings, LEAST_CALLS, result.failures, patience)
        if self.peer and self.peer.label in result.timings:
            with result.noting_failure():
                result.engines[self.peer.label] = self.peer.call("facts")
        if self.ours and KEELRT in result.timings:
            with result.noting_failure():
                result.engines[KEELRT], result.profile = self._inspect(self.ours, self.settings.precision, patience)
                if not result.ceilings:
                    result.ceilings.update(self.ours.call("ceilings", timeout=patience))
        self._judge()
        result.failures = list(dict.fromkeys(result.failures))

    def _noted(self, job: Callable[..., None], *arguments: str) -> Callable[[], None]:
        def noted() -> None:
            try:
                job(*arguments)
            except RemoteError as error:
                self.result.failures.append(str(error))
                progress(f"{self.case}: {error}")

        return noted

    def _start(self, label: str, factory: str, **changes: Any) -> Remote:
        return Remote(label, factory, self.case, replace(self.settings, **changes), timeout=self.settings.timeout)

    def _compute_reference(self) -> None:
        self.exported.result()
        threads = max(1, len(os.sched_getaffinity(0)) // (4 if self.case.batch > 1 else 8))
        with self._start("ONNX Runtime", "peers.engines.OnnxRuntime", threads=threads) as engine:
            self.reference = engine.call("output")

    def _check(self, precision: str) -> None:
        self.exported.result()
        with self._start(f"{KEELRT} in {precision}", "peers.engines.ResidentKeelrt", precision=precision) as engine:
            self._inspect(engine, precision, self.settings.timeout)

    def _start_ours(self) -> None:
        self.exported.result()
        self.ours = self._start(KEELRT, "peers.engines.ResidentKeelrt")

    def _start_peer(self) -> None:
        peer = self._start("torch.compile" if self.settings.compile_peer else "PyTorch", "peers.torch_peer.TorchPeer")
        self.peer_sample = peer.call("first_sample")
        if self.settings.cuda_provider and not self._provider_path().exists():
            peer.call("export", self.timed, self._provider_path(), timeout=5 * self.settings.timeout)
        self.peer_outputs = {each: peer.call("prepare", each, each) for each in self.untimed if each != "fp32"}
        peer.call("prepare", "timed", self.timed, self.settings.compile_peer, timeout=5 * self.settings.timeout)
        self.peer = peer

    def _provider_path(self) -> Path:
        return self.settings.path(self.case).with_suffix(f".{self.case.batch}.{self.timed}.onnx")

    def _cuda_provider(self, stack: ExitStack) -> Remote:
        """It searches for kernels as it starts, so it starts only when the GPU is idle."""
        case, settings, path = self.case, self.settings, self._provider_path()
        engine = stack.enter_context(
            Remote(CUDA_PROVIDER, "peers.engines.CudaProvider", case, settings, path, timeout=settings.timeout)
        )
        error = None if self.reference is None else relative_error(engine.call("output"), self.reference)
        self.result.engines[engine.label] = engine.call("facts") | {"error": error}
        return engine

    def _inspect(self, engine: Remote, precision: str, timeout: float) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Keeps KeelRT's outputs, checks how it made them, and returns its facts and its profile."""
        self.outputs[precision] = engine.call("outputs", timeout=timeout)
        profile = engine.call("profile", timeout=timeout)
        facts, libraries = engine.call("facts"), engine.call("nvidia_libraries")
        faults = []
        if facts["precision"] != precision:
            faults.append(f"it ran in {facts['precision']}")
        if on_host := [step["nodes"] for step in profile if not step["device"].startswith("cuda")]:
            faults.append(f"{len(on_host)} steps ran on the host, the first for {on_host[0]}")
        if libraries["other"]:
            faults.append(f"its process loaded {', '.join(libraries['other'])}")
        if not libraries["driver"]:
            faults.append("its process did not load the GPU's driver")
        self.result.failures += [f"{engine.label}: {fault}" for fault in faults]
        return facts | {"nvidia_libraries": libraries}, profile

    def _judge(self) -> None:
        reference = self.reference
        if reference is None:
            return
        if self.peer_sample is not None and relative_error(self.peer_sample, reference[:1]) > SAME_WEIGHTS_LIMIT:
            self.result.failures.append(f"{self.settings.path(self.case)} is not PyTorch's model here; delete it")
            self.peer_outputs.clear()
        for precision, outputs in sorted(self.outputs.items()):
            theirs = self.peer_outputs.get(precision)
            error = max(relative_error(output, reference) for output in outputs)
            self.result.judge(precision, error, None if theirs is None else relative_error(theirs, reference))
