"""examples/ray_batch.py on a head and two workers, all on loopback. Only run.sh installs Ray and runs this."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from batched_graphs import model_of
from graphs import Graph, normal

pytestmark = pytest.mark.skipif(os.environ.get("KEELRT_TEST_RAY") != "1", reason="tests/on_ray/run.sh runs it")
ROWS, FILES = 8000, 4
EXAMPLE = Path(__file__).parents[2] / "examples/ray_batch.py"


@pytest.fixture
def cluster(monkeypatch, build_dir):
    # Not tmp_path, which is too long for the names of Ray's sockets.
    with tempfile.TemporaryDirectory() as home:
        # Even with statistics off, Ray asks the clouds' metadata services where it runs unless this file exists, and
        # reports that they are off unless it has no address to report to.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        for name, value in {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps the nodes on loopback
            "PYTHONPATH": str(build_dir / "python"),
        }.items():
            monkeypatch.setenv(name, value)
        from ray.cluster_utils import Cluster

        node = {"node_ip_address": "127.0.0.1", "resources": {"TPU": 0}}
        nodes = Cluster(initialize_head=True, head_node_args=node | {"num_cpus": 0, "include_dashboard": False})
        try:
            for _ in range(2):
                nodes.add_node(**node, num_cpus=3)
            yield nodes
        finally:
            nodes.shutdown()


def test_two_workers_give_the_rows_of_one_process(cluster, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    import keelrt

    g = Graph()
    hidden = g.Relu(g.MatMul(g.Flatten(g.input("features", ["batch", 4, 8])), g.weights(32, 256, scale=0.2)))
    scores = g.Softmax(g.MatMul(hidden, g.weights(256, 10, scale=0.1)))
    model, source, results = tmp_path / "model.onnx", tmp_path / "input", tmp_path / "output"
    model.write_bytes(g.model(scores).SerializeToString())
    features = normal(ROWS, 4, 8)
    source.mkdir()
    for ids in np.split(np.arange(ROWS), FILES):
        pq.write_table(pa.table({"id": ids, "features": features[ids].tolist()}), source / f"{ids[0]}.parquet")

    # No node has room for two actors of two CPUs.
    flags = ["--address", cluster.address, "--actors", "2", "--cpus", "2"]
    command = [sys.executable, EXAMPLE, model, source, results, *flags]
    subprocess.run(command, check=True, timeout=300)
    assert "already exists" in subprocess.run(command, capture_output=True, text=True, timeout=300).stderr

    table = pq.read_table(results).sort_by("id")
    (expected,) = keelrt.InferenceSession(model, keelrt.SessionOptions(device="cpu")).run(None, {"features": features})
    assert table["id"].to_pylist() == list(range(ROWS))
    np.testing.assert_array_equal(np.array(table[scores].to_pylist(), np.float32), expected)
    assert set(table["node"].to_pylist()) == {node.node_id for node in cluster.worker_nodes}


def test_the_files_of_a_detector_can_be_read_together(cluster, tmp_path):
    """One file's rows find nothing, one's find two each, and one's differ."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    body = "all = Reshape(x, last) keep = Greater(all, half) y = Compress(all, keep)"
    model, source, results = tmp_path / "model.onnx", tmp_path / "input.parquet", tmp_path / "output"
    model.write_bytes(model_of("(float[n, 2] x) => (float[found] y)", body).SerializeToString())
    rows = [[0.0, 0.0]] * 16 + [[1.0, 2.0]] * 16 + [[0.0, 3.0], [4.0, 5.0]] * 8
    pq.write_table(pa.table({"id": range(len(rows)), "x": rows}), source)
    flags = ["--address", cluster.address, "--actors", "1", "--batch", "2"]
    subprocess.run([sys.executable, EXAMPLE, model, source, results, *flags], check=True, timeout=300)
    assert len(list(results.iterdir())) > 1
    assert pq.read_table(results).sort_by("id")["y"].to_pylist() == [[each for each in row if each] for row in rows]
