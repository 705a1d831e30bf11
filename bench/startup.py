"""Times a fresh process from before its import to its first result, on KeelRT and on ONNX Runtime, on the CPU.

PYTHONPATH=build/release/python python bench/startup.py [MODEL.onnx=INPUTS.npz ...]

Without arguments it makes a small classifier. NumPy's import, which both need, is counted.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

PROGRAM = """
import sys, time
clock = time.perf_counter
start = clock()
{imports}
imported = clock()
session = ort.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
loaded = clock()
import numpy
feed = dict(numpy.load(sys.argv[2]))
fed = clock()
session.run(None, feed)
print(imported - start, loaded - imported, clock() - fed)
"""
IMPORTS = {
    "ONNX Runtime": "import onnxruntime as ort",
    "KeelRT": "import keelrt as ort",
    "KeelRT, replacing": "import keelrt; keelrt.replace_onnxruntime(); import onnxruntime as ort",
}
CLASSIFIER = """<ir_version: 9, opset_import: ["" : 17]> g (float[n, 3, 32, 32] x) => (float[n, 10] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, first)
    b = Relu(a)
    c = Conv<strides = [2, 2]>(b, second)
    d = Relu(c)
    e = GlobalAveragePool(d)
    f = Flatten(e)
    logits = MatMul(f, last)
    y = Softmax(logits)
}"""


def small_classifier(folder: Path) -> str:
    random, model = np.random.default_rng(0), onnx.parser.parse_model(CLASSIFIER)
    for name, shape in {"first": (16, 3, 3, 3), "second": (32, 16, 3, 3), "last": (32, 10)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.random(shape, np.float32) - 0.5, name))
    onnx.save(model, folder / "classifier.onnx")
    np.savez(folder / "inputs.npz", x=random.random((1, 3, 32, 32), np.float32))
    return f"{folder / 'classifier.onnx'}={folder / 'inputs.npz'}"


def milliseconds(imports: str, model: str, inputs: str) -> list[float]:
    """Of the import, the load, the first run, and all three."""
    command = [sys.executable, "-c", PROGRAM.format(imports=imports), model, inputs]
    printed = subprocess.check_output(command, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"})
    parts = [float(word) * 1e3 for word in printed.split()]
    return [*parts, sum(parts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="MODEL.onnx=INPUTS.npz")
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    print("| Model | Library | Import, ms | Load, ms | First run, ms | All, ms |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for case in options.cases or [small_classifier(Path(folder))]:
            model, _, inputs = case.rpartition("=")
            if not model:
                parser.error(f"{case} is not of the form MODEL.onnx=INPUTS.npz")
            rounds = [[milliseconds(each, model, inputs) for each in IMPORTS.values()] for _ in range(options.rounds)]
            for library, times in zip(IMPORTS, zip(*rounds, strict=True), strict=True):
                medians = (f"{statistics.median(part):.1f}" for part in zip(*times, strict=True))
                print(f"| {Path(model).stem} | {library} | {' | '.join(medians)} |")


if __name__ == "__main__":
    main()
