"""Random graphs against ONNX Runtime: the widest check of the passes and of fusion.

KEELRT_RANDOM_GRAPHS=5000 tries more seeds.
"""

import os

import onnx
import pytest
from random_graphs import RandomGraph


@pytest.mark.parametrize("seed", range(int(os.environ.get("KEELRT_RANDOM_GRAPHS", "300"))))
def test_random_graph(setting, seed):
    graph = RandomGraph(seed)
    print(onnx.printer.to_text(graph.model))  # shown if the test fails
    # The values are of about unit size, so a much smaller result is one that has cancelled.
    setting.check(graph.model, graph.feeds, floor=0.5)
