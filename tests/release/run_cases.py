"""A user of the installed wheel: runs conftest.py's cases on a device, and reports as JSON.

python run_cases.py CASES DEVICE [MODULE...]      imports the modules first, in that order
"""

import importlib
import json
import sys
from pathlib import Path

folder, device, *order = sys.argv[1:]
for name in order:
    importlib.import_module(name)
    if name == "torch":
        # Each library also starts CUDA in its turn.
        sys.modules[name].zeros(1, device=device)
    else:
        sys.modules[name].InferenceSession(f"{folder}/encoder.onnx", sys.modules[name].SessionOptions(device=device))

import numpy as np  # noqa: E402

import keelrt  # noqa: E402

errors, kernels = {}, set()
for model in Path(folder).glob("*.onnx"):
    expected = np.load(model.with_suffix(".npy"))
    for precision in ["fp32"] if device == "cpu" else ["fp32", "fp16"]:
        session = keelrt.InferenceSession(model, keelrt.SessionOptions(device=device, precision=precision))
        # The third run replays a CUDA graph.
        for _ in range(3):
            found = session.run(None, dict(np.load(model.with_suffix(".npz"))))[0]
        errors[f"{model.stem} {precision}"] = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
        kernels.add(session.info.kernels)

if "torch" in order:
    ones = sys.modules["torch"].ones(64, 64, device=device)
    assert (ones @ ones).sum().item() == 64**3

files = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
libraries = sorted(file for file in files if ".so" in file)
print(json.dumps({"errors": errors, "kernels": sorted(kernels), "libraries": libraries}))
