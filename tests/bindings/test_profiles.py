"""Python and ONNX Runtime's C API write the same events for the kernels of a run."""

import itertools
import json
from ctypes import string_at
from pathlib import Path

import numpy as np
from ort_table import Api

import keelrt

FEED = {"x": np.ones((2, 2), np.float32), "shift": np.ones(2, np.float32)}


def profile_from_c(library, model, prefix):
    api = Api(library)
    options = api.options()
    api.call("EnableProfiling", options, prefix)
    session = api.session(model, options)
    api.run(session, {name: api.tensor(array) for name, array in FEED.items()})
    return string_at(api.make("SessionEndProfiling", session, api.make("GetAllocatorWithDefaultOptions"))).decode()


def profile_from_python(model, prefix):
    options = keelrt.SessionOptions(enable_profiling=True, profile_file_prefix=str(prefix))
    session = keelrt.InferenceSession(model, options, ["CPUExecutionProvider"])
    session.run(None, FEED)
    return session.end_profiling()


def kernels_in(path):
    events = [event for event in json.loads(Path(path).read_text(encoding="ascii")) if event["cat"] == "Node"]
    assert all(isinstance(event[time], int) for event in events for time in ("ts", "dur"))
    assert all(one["ts"] + one["dur"] == other["ts"] for one, other in itertools.pairwise(events))
    return [(event["name"], event["args"]) for event in events]


def test_both_apis_describe_kernels_alike(ort_library, models, tmp_path):
    kernels = kernels_in(profile_from_c(ort_library, models / "affine.onnx", tmp_path / "c"))
    assert kernels == kernels_in(profile_from_python(models / "affine.onnx", tmp_path / "python"))
    product = dict(kernels)["product_kernel_time"]
    assert (product["op_name"], product["provider"], product["flops"]) == ("MatMul+Add", "CPUExecutionProvider", "16")
