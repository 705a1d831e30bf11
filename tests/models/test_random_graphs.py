"""Random graphs: the widest check of the passes and of fusion. ONNX Runtime is the independent oracle.

KEELRT_RANDOM_GRAPHS=5000 tries more seeds.
"""

import copy
import os
import random

import numpy as np
import onnx
import pytest
from checking import assert_close
from graphs import value_info
from random_graphs import RandomGraph, sibling_graph

SEEDS = range(int(os.environ.get("KEELRT_RANDOM_GRAPHS", "300")))
# The values are of about unit size, so a much smaller result is one that has cancelled.
FLOOR = 0.5


def with_fixed_sizes(model, feed):
    model = copy.deepcopy(model)
    for declared in model.graph.input:
        for dim, size in zip(declared.type.tensor_type.shape.dim, feed[declared.name].shape, strict=True):
            dim.dim_value = size
    return model


def with_nothing_fused(model):
    """Every value is an output, so each has to be stored as the model defines it."""
    model = copy.deepcopy(model)
    outputs = {output.name for output in model.graph.output}
    between = [name for node in model.graph.node for name in node.output if name not in outputs]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, between))
    return model


def in_pieces(model, seed):
    """With nodes at three places whose axis data decides, so that the model is cut there."""
    model = copy.deepcopy(model)
    model.graph.input.append(value_info("cut", [1]))
    places = random.Random(seed).choices(range(len(model.graph.node) + 1), k=3)
    for number, place in enumerate(places):
        model.graph.node.insert(place, onnx.helper.make_node("CumSum", ["cut", "cut_axis"], [f"cut{number}"]))
    model.graph.node.insert(0, onnx.helper.make_node("ArgMax", ["cut"], ["cut_axis"], keepdims=0))
    return model


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(setting, seed):
    graph = RandomGraph(seed)
    print(onnx.printer.to_text(graph.model))  # shown if the test fails
    setting.check(graph.model, graph.feeds, FLOOR)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_other_compilations_of_a_random_graph(device, seed):
    graph = RandomGraph(seed)
    print(onnx.printer.to_text(graph.model))
    feed, session = graph.feeds[seed % 3], device.load(graph.model)
    outputs = session.run(None, feed)
    others = {"unfused": with_nothing_fused(graph.model)}
    if graph.dynamic:
        others["static"] = with_fixed_sizes(graph.model, feed)
    for name, model in others.items():
        for got, wanted in zip(outputs, device.check(model, [feed], FLOOR).run(None, feed), strict=False):
            assert_close(got, wanted, device.limit, FLOOR, name)
    # The reference evaluator runs the graph as it was imported, before any pass.
    verification = session.verify(feed)
    assert verification.agrees, verification.summary


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 5])
def test_a_random_graph_of_siblings(setting, seed):
    graph = sibling_graph(seed)
    print(onnx.printer.to_text(graph.model))
    verification = setting.check(graph.model, graph.feeds, FLOOR).verify(graph.feeds[seed % 3])
    assert verification.agrees or setting.precision != "fp32", verification.summary


@pytest.mark.filterwarnings("ignore::keelrt.Notice")
@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 10])
def test_a_random_graph_in_pieces(setting, seed):
    graph = RandomGraph(seed)
    feeds = [feed | {"cut": np.ones(1, np.float32)} for feed in graph.feeds]
    setting.check(in_pieces(graph.model, seed), feeds, FLOOR)
