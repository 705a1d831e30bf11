"""Prints the times of prompts and tokens of bench/models/decoder.py's models, beside ONNX Runtime's.

    python bench/generation.py --device cuda 1b:f16 8b:q4f16 [--context 512 4096] [--batch 1 8] [--ways binding graph]

Each figure comes from a process of its own, and the cache is one buffer for past and present. The ways are:
  binding     KeelRT through run_with_iobinding, with a mask that grows and a new binding for each token
  loop        keelrt.Generator, with greedy tokens and then with top-k and top-p sampling; one sequence only
  peer        ONNX Runtime as in `binding`
  graph       ONNX Runtime's best case on a GPU: one step at a fixed mask width, replayed as a CUDA graph
  genai       onnxruntime-genai's greedy loop on KeelRT, on the CPU, after replace_onnxruntime()
  genai-peer  the same on ONNX Runtime

A model that ends in `:concat` has the form of optimum's exports. Its cache grows, so each step's presents are new
buffers that the next takes as its pasts; only `binding` and `peer` can run it.

A model may also be the path of a folder that onnxruntime-genai's builder wrote. On the CPU, `mib` is the resident
memory that the process has gained by the last token, and `peak_mib` the most that it gained.
"""

import argparse
import importlib
import itertools
import json
import multiprocessing
import os
import statistics
import time
from collections import ChainMap, defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness import page
from models import decoder

TOKENS = 24
LOOP_TOKENS = 200
Figures = dict[str, float]


@dataclass(frozen=True)
class Case:
    folder: Path
    way: str
    device: str
    context: int
    batch: int
    threads: int


def config_of(case: Case) -> Any:
    return json.loads((case.folder / "genai_config.json").read_text())["model"]


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e3


def process_mib(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def memory_meter(device: str) -> Callable[[], Figures]:
    """Gives a function for the MiB taken since this call. PyTorch also loads the libraries that ONNX Runtime needs."""
    if device == "cpu":
        before = process_mib("VmRSS")
        return lambda: {"mib": process_mib("VmRSS") - before, "peak_mib": process_mib("VmHWM") - before}
    import torch

    torch.zeros(1, device="cuda")
    free = torch.cuda.mem_get_info()[0]
    return lambda: {"mib": float(free - torch.cuda.mem_get_info()[0]) / 2**20}


class BoundDecoder:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.engine = importlib.import_module("keelrt" if case.way == "binding" else "onnxruntime")
        options = self.engine.SessionOptions()
        options.intra_op_num_threads = case.threads
        provider = f"{case.device.upper()}ExecutionProvider", {"enable_cuda_graph": 1} if case.way == "graph" else {}
        start = time.perf_counter()
        self.session = self.engine.InferenceSession(case.folder / "model.onnx", options, providers=[provider])
        self.load_seconds = time.perf_counter() - start
        self.pasts = self.session.get_inputs()[2 : len(self.session.get_outputs()) + 1]
        self.grows = self.session.get_inputs()[-1].name == "position_ids"
        self.real = np.float16 if "float16" in self.pasts[0].type else np.float32
        self.vocabulary = self.session.get_outputs()[0].shape[-1]
        self.room = 2 * case.context + TOKENS if case.context <= 512 else case.context + TOKENS
        self.ids = np.random.default_rng(0).integers(0, min(30000, self.vocabulary), (case.batch, self.room))
        shape = (
            case.batch,
            self.pasts[0].shape[1],
            0 if self.grows else self.room,
            config_of(case)["decoder"]["head_size"],
        )
        self.cache = self.first_cache = [self.placed(np.zeros(shape, self.real)) for _ in self.pasts]

    def placed(self, array: Any) -> Any:
        return self.engine.OrtValue.ortvalue_from_numpy(array, self.case.device, 0)

    def bind_cache(self, binding: Any) -> None:
        for past, present, value in zip(self.pasts, self.session.get_outputs()[1:], self.cache, strict=True):
            binding.bind_ortvalue_input(past.name, value)
            if self.grows:
                binding.bind_output(present.name, self.case.device)
            else:
                binding.bind_ortvalue_output(present.name, value)

    def step(self, first: int, end: int) -> tuple[float, Any]:
        binding = self.session.io_binding()
        binding.bind_cpu_input("input_ids", np.ascontiguousarray(self.ids[:, first:end]))
        binding.bind_cpu_input("attention_mask", np.ones((self.case.batch, end), np.int64))
        binding.bind_output("logits", self.case.device)
        if self.grows:
            binding.bind_cpu_input("position_ids", np.tile(np.arange(first, end), (self.case.batch, 1)))
        self.bind_cache(binding)
        elapsed = milliseconds(lambda: self.session.run_with_iobinding(binding))
        logits, *presents = binding.get_outputs()
        if self.grows:
            self.cache = presents
        return elapsed, logits

    def generate(self) -> Figures:
        context, self.cache = self.case.context, self.first_cache
        prompt = self.step(0, context)[0]
        times, logits = zip(*(self.step(end - 1, end) for end in range(context + 1, context + TOKENS)), strict=True)
        return {"prompt_ms": prompt, "token_ms": statistics.median(times), "logit": float(logits[-1].numpy()[0, 0, 0])}

    def replay(self) -> Figures:
        batch, binding = self.case.batch, self.session.io_binding()
        mask = np.tile(np.arange(self.room) < self.case.context, (batch, 1)).astype(np.int64)
        values = [
            self.placed(x) for x in (self.ids[:, :1].copy(), mask, np.zeros((batch, 1, self.vocabulary), self.real))
        ]
        binding.bind_ortvalue_input("input_ids", values[0])
        binding.bind_ortvalue_input("attention_mask", values[1])
        binding.bind_ortvalue_output("logits", values[2])
        self.bind_cache(binding)
        times = [milliseconds(lambda: self.session.run_with_iobinding(binding)) for _ in range(TOKENS)]
        return {"token_ms": statistics.median(times)}


def time_binding(case: Case) -> Figures:
    taken = memory_meter(case.device)
    model = BoundDecoder(case)
    if case.way != "graph":
        model.generate()
    figures = model.replay() if case.way == "graph" else model.generate()
    return {"load_s": model.load_seconds, **figures, **taken()}


def time_loop(case: Case) -> Figures:
    import keelrt

    options = keelrt.SessionOptions(device=case.device, intra_op_num_threads=case.threads)
    generator = keelrt.Generator(case.folder, options)
    prompt = np.random.default_rng(0).integers(0, generator.vocabulary, case.context).tolist()

    def token_time(**search: Any) -> float:
        tokens = generator.generate(prompt, **search)
        list(itertools.islice(tokens, 1 + 4 * 5))  # the first token comes alone, and the rest in fours
        return milliseconds(lambda: list(itertools.islice(tokens, LOOP_TOKENS))) / LOOP_TOKENS

    return {"token_ms": token_time(), "sampled_token_ms": token_time(temperature=0.8, top_k=50, top_p=0.9, seed=0)}


def time_genai(case: Case) -> Figures:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    taken = memory_meter("cpu")
    if case.way == "genai":
        importlib.import_module("keelrt").replace_onnxruntime()
    genai = importlib.import_module("onnxruntime_genai")
    config = genai.Config(str(case.folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": case.threads}}}}))
    start = time.perf_counter()
    model = genai.Model(config)
    load_seconds = time.perf_counter() - start
    vocabulary = min(30000, config_of(case)["vocab_size"])
    prompt = np.random.default_rng(0).integers(3, vocabulary, (case.batch, case.context), np.int32)
    parameters, length = genai.GeneratorParams(model), case.context + TOKENS + 1
    parameters.set_search_options(batch_size=case.batch, min_length=length, max_length=length, do_sample=False)

    def generate() -> Figures:
        generator = genai.Generator(model, parameters)
        prompt_ms = milliseconds(lambda: generator.append_tokens(prompt))
        # The first token comes from the prompt's logits, without a run.
        times = [milliseconds(generator.generate_next_token) for _ in range(TOKENS)][1:]
        return {"prompt_ms": prompt_ms, "token_ms": statistics.median(times), **taken()}

    generate()
    return {"load_s": load_seconds, **generate()}


WAYS = {
    "binding": time_binding,
    "loop": time_loop,
    "peer": time_binding,
    "graph": time_binding,
    "genai": time_genai,
    "genai-peer": time_genai,
}


# The ways that each of KeelRT's is held to. The first that ran and has a figure gives it.
PEERS = {"binding": ("graph", "peer"), "loop": ("graph", "peer"), "genai": ("genai-peer",)}
COLUMNS = {"token_ms": "Token, ms", "prompt_ms": "Prompt, ms", "load_s": "Load, s", "mib": "Memory, MiB"}


def page_rows(results: dict[tuple[str, int, int, str], Figures]) -> page.Rows:
    rows = []
    for (model, context, batch, way), ours in results.items():
        if way not in PEERS:
            continue
        theirs = ChainMap(*(results.get((model, context, batch, peer), {}) for peer in PEERS[way]))
        row = {"Model": model, "Through": way, "Context": str(context), "Batch": str(batch)}
        row["Speed-up"] = f"{theirs['token_ms'] / ours['token_ms']:.2f}x" if theirs else ""
        for key in filter(ours.__contains__, COLUMNS):
            row[COLUMNS[key]] = " / ".join(f"{side[key]:.4g}" for side in (ours, theirs) if key in side)
        rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="SIZE:WEIGHTS[:concat]")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=["binding", "peer"])
    parser.add_argument("--context", nargs="+", type=int, default=[512])
    parser.add_argument("--batch", nargs="+", type=int, default=[1], help="later ones run at the first context only")
    parser.add_argument("--rounds", type=int, default=1, help="of all the cases; the page gets the medians")
    parser.add_argument("--threads", type=int, default=2)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser.add_argument("--folder", type=Path, default=cache / "keelrt/generation", help="where the models are kept")
    page.add_flag(parser)
    given = parser.parse_args()
    rounds: dict[tuple[str, int, int, str], list[Figures]] = defaultdict(list)
    has_failed = False
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["torch"] if given.device == "cuda" else [])  # its import takes seconds
    sizes = [(given.context[0], batch) for batch in given.batch]
    sizes += [(context, given.batch[0]) for context in given.context[1:]]
    for _, model, (context, batch), way in itertools.product(range(given.rounds), given.models, sizes, given.ways):
        folder = Path(model) if Path(model).is_dir() else given.folder / model.replace(":", "_")
        if not (folder / "genai_config.json").exists():
            decoder.write_folder(folder, *model.split(":"))
        if way == "loop" and batch > 1:
            continue
        case = Case(folder, way, given.device, context, batch, given.threads)
        with ProcessPoolExecutor(1, processes) as process:
            outcome = process.submit(WAYS[way], case)
            error = outcome.exception()
        figures = {"error": str(error)} if error else {k: round(v, 3) for k, v in outcome.result().items()}
        shown = {key: value for key, value in asdict(case).items() if key in ("way", "context", "batch")}
        print(json.dumps({"model": model, **shown, **figures}), flush=True)
        if error:
            has_failed = True
        else:
            rounds[model, context, batch, way].append(outcome.result())
    if given.page and not has_failed:
        medians = {
            case: {key: statistics.median(each[key] for each in runs) for key in runs[0]}
            for case, runs in rounds.items()
        }
        page.write_table(given.page, page_rows(medians))


if __name__ == "__main__":
    main()
