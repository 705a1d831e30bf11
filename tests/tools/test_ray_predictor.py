"""The actor of examples/ray_batch.py, with stand-ins for Ray and Arrow. tests/on_ray runs it on a cluster."""

import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from batched_graphs import model_of
from graphs import normal


@pytest.fixture
def predictor(tmp_path, monkeypatch):
    ray = mock.Mock(**{"get_runtime_context.return_value.get_node_id.return_value": "node"})
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setitem(sys.modules, "pyarrow", mock.Mock(array=lambda rows, _: rows))
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/ray_batch.py"))

    def load(output, body):
        onnx.save(model_of(f"(float[n, 3] x) => ({output} y)", body), tmp_path / "model.onnx")
        return example["Predictor"](str(tmp_path / "model.onnx"), "cpu", "", 1)

    return load


@pytest.mark.filterwarnings("error")
def test_independent_rows_share_a_run(predictor):
    np.testing.assert_array_equal(predictor("float[n, 3]", "y = Neg(x)")({"x": normal(4, 3)})["y"], -normal(4, 3))


def test_rows_that_would_mix_run_alone(predictor):
    with pytest.warns(UserWarning, match="one at a time, since .*CumSum"):
        result = predictor("float[n, 3]", "y = CumSum(x, zero)")({"x": normal(4, 3)})
    np.testing.assert_array_equal(result["y"], normal(4, 3))


def test_each_row_keeps_its_own_detections(predictor):
    detect = predictor("float[n]", "all = Reshape(x, last) keep = Greater(all, half) y = Compress(all, keep)")
    with pytest.warns(UserWarning, match="one at a time"):
        result = detect({"x": np.float32([[1, 2, 0], [0, 0, 0], [0, 3, 0]])})
    assert result["y"] == [[1, 2], [], [3]]
