"""Runs a model in KeelRT and in ONNX Runtime, and compares the outputs."""

import dataclasses
import os

import numpy as np
import onnx
import onnxruntime
import pytest

import keelrt

# Relative L2 error. tf32 has the mantissa of fp16 but rounds less often; bf16 has three bits fewer.
LIMITS = {"fp32": 2e-4, "tf32": 5e-3, "fp16": 1e-2, "bf16": 6e-2}


def serialized(model):
    """Accepts a ModelProto, a path, or a graph in ONNX's text form at opset 18."""
    if isinstance(model, str):
        model = onnx.parser.parse_model(
            model if model.startswith("<") else f'<ir_version: 9, opset_import: ["" : 18]>{model}'
        )
    return model if isinstance(model, os.PathLike) else model.SerializeToString()


@dataclasses.dataclass(frozen=True)
class Setting:
    device: str
    precision: str = "fp32"
    least_limit: float = 0  # for a model that computes in a half type itself
    tier: str = ""

    @property
    def limit(self):
        return max(LIMITS[self.precision], self.least_limit)

    def options(self):
        options = keelrt.SessionOptions()
        options.device = self.device
        options.precision = self.precision
        options.gpu_tier = self.tier
        options.intra_op_num_threads = 3  # splits unevenly, and leaves cores for other pytest workers
        return options

    def load(self, model):
        try:
            return keelrt.InferenceSession(serialized(model), self.options())
        except keelrt.DeviceUnavailable as error:
            optional = [self.tier] if self.tier else {self.precision} & {"tf32", "bf16"}
            if not any(name in str(error) for name in optional):
                raise
            pytest.skip(str(error))

    def check(self, model, feeds, floor=1e-6):
        """Runs all the feeds through one engine, then the first two twice more: a repeated shape takes another path."""
        session, oracle = self.load(model), load_oracle(model)
        cases = [(feed, oracle.run(None, feed)) for feed in feeds]
        for turn, (feed, expected) in enumerate(cases + 2 * cases[:2]):
            shapes = {name: getattr(value, "shape", "") for name, value in feed.items()}
            for output, got, wanted in zip(oracle.get_outputs(), session.run(None, feed), expected, strict=True):
                assert_close(got, wanted, self.limit, floor, f"{output.name} in run {turn}, at {shapes}")
        return session


def load_oracle(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(serialized(model), options, providers=["CPUExecutionProvider"])


def assert_close(got, wanted, limit=LIMITS["fp32"], floor=1e-6, what="the output"):
    """Integers and non-finite values must be equal. The error is relative to a root mean square of at least `floor`."""
    if not isinstance(wanted, np.ndarray):  # a sequence, a map or an empty optional
        assert (type(got), len(got or ())) == (type(wanted), len(wanted or ())), what
        if isinstance(wanted, dict):
            assert got.keys() == wanted.keys(), what
            got, wanted = ([np.array([each[key] for key in wanted])] for each in (got, wanted))
        for pair in zip(got or (), wanted or (), strict=True):
            assert_close(*pair, limit, floor, what)
        return
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), what
    if wanted.dtype.kind != "f":
        np.testing.assert_array_equal(got, wanted, err_msg=what)
        return
    finite = np.isfinite(wanted)
    np.testing.assert_array_equal(got[~finite], wanted[~finite], err_msg=what)
    if finite.any():
        reference = wanted[finite].astype(np.float64)
        error = np.sqrt(np.mean((got[finite] - reference) ** 2) / max(np.mean(reference**2), floor**2))
        assert error < limit, what
