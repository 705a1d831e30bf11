"""Runs a use of uses.py on both libraries, proves which of them ran it, and reports the times."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

PYTHON = os.environ.get("KEELRT_DROP_IN_PYTHON")
IS_TIMED = "KEELRT_DROP_IN_TIMES" in os.environ
LAUNCHERS = {"onnxruntime": [], "keelrt": ["-m", "keelrt"]}
# uses.py refuses Python's own connections. These also stop the telemetry of native code.
OFFLINE = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "ANONYMIZED_TELEMETRY": "False"}
TIMES = {}


def loaded_libraries(folder):
    """The pairs of a process and a library that the dynamic loader has logged there."""
    logs = "".join(file.read_text(errors="replace") for file in folder.glob("loader.*"))
    return set(re.findall(r"(\d+):\s+calling init: (.+)", logs))


def run_use(use, library, arguments, folder, is_timed):
    """The loader logs what each process loads, workers included, so no package has to be asked."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "KEELRT"))}
    environment |= OFFLINE | {"HOME": str(folder), "PYTHONNOUSERSITE": "1"}
    environment |= {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(folder / "loader")}
    script = [Path(__file__).with_name("uses.py"), use, str(int(is_timed)), *arguments]
    subprocess.run([PYTHON, *LAUNCHERS[library], *script], env=environment, cwd=folder, check=True)
    loaded = loaded_libraries(folder)
    ours = {process for process, path in loaded if path.endswith("/libkeelrt.so")}
    native = re.compile(r"/(libonnxruntime\.so|onnxruntime_pybind11_state)[^/]*$")
    theirs = {process for process, path in loaded if native.search(path) and "/site-packages/keelrt/" not in path}
    return dict(np.load(folder / "answers.npz")), ours, theirs


@pytest.fixture(scope="session")
def answers(tmp_path_factory):
    """Gives ONNX Runtime's, then KeelRT's. At least that many `processes` must have loaded the library."""

    def answer(use, *arguments, processes=1, borrows=False, timed=True):
        found = {}
        for library in LAUNCHERS:
            folder = tmp_path_factory.mktemp(f"{use}-{library}")
            found[library], ours, theirs = run_use(use, library, arguments, folder, IS_TIMED and timed)
            if library == "keelrt":
                assert len(ours) >= processes and bool(theirs) == borrows
            else:
                assert len(theirs) >= processes and not ours
        seconds = [each.pop("seconds") for each in found.values()]
        if IS_TIMED and timed:
            TIMES[use] = seconds
        return found["onnxruntime"], found["keelrt"]

    return answer


def pytest_terminal_summary(terminalreporter):
    if TIMES:
        terminalreporter.write_line("| Use | ONNX Runtime, ms | KeelRT, ms | Speed-up |\n|---|---|---|---|")
    for use, (theirs, ours) in TIMES.items():
        terminalreporter.write_line(f"| {use} | {theirs * 1e3:.4g} | {ours * 1e3:.4g} | {theirs / ours:.2f} |")
