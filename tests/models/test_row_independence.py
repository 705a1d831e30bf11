"""The proof that rows are independent. ONNX Runtime is the judge: it runs each row alone, and then all together."""

import itertools

import networks
import node_cases
import numpy as np
import pytest
from batched_graphs import BatchedGraph, model_of, rows_of
from checking import Setting, assert_close, load_oracle
from graphs import Graph, normal
from onnx import TensorProto, helper, numpy_helper

import keelrt

CPU = Setting("cpu")
SIGNATURE = "(float[n, 4] x) => (float[n, 4] y)"
ROWS = "s = Shape(x) n = Gather(s, zero) rows = Range(zero, n, one) "
OWN_ROW = ROWS + "column = Unsqueeze(rows, second) "
FLAT = OWN_ROW + "flat = Reshape(x, last) four = Add(two, two) starts = Mul(column, four) "


def loop(step, trips="t = Constant<value_int = 6>()"):
    body = f"b (int64 i, bool c, float[n, 4] h) => (bool d, float[n, 4] k) {{ {step} }}"
    return f"{trips} y = Loop(t, yes, x) <body = {body}>"


def branch(condition, other="e = Neg(x)"):
    return f"""{condition} y = If(c) <then_branch = a () => (float[n, 4] t) {{ t = Abs(x) }},
                                      else_branch = b () => (float[n, 4] e) {{ {other} }}>"""


APART = {
    "along the other axis": "a = Softmax<axis = 1>(x) y = CumSum(a, one)",
    "transposed": "t = Transpose(x) s = Softmax<axis = 0>(t) y = Transpose(s)",
    "flattened and restored": "s = Shape(x) f = Reshape(x, last) r = Relu(f) y = Reshape(r, s)",
    "sliced to the end": "y = Slice(x, first, far, first)",
    "top k": "k = Constant<value_ints = [4]>() y, i = TopK(x, k)",
    "gathered elements": "i = ArgMax<axis = 1>(x) g = GatherElements<axis = 1>(x, i) y = Sub(x, g)",
    "its own row by number": ROWS + "y = Gather(x, rows)",
    "its own row by tuple": OWN_ROW + "y = GatherND(x, column)",
    "its own row when flat": FLAT + "k = Range(zero, four, one) i = Add(starts, k) y = Gather(flat, i)",
    "its own row scattered": OWN_ROW + "u = Neg(x) y = ScatterND(x, column, u)",
    "two batches joined": "m = Neg(x) c = Concat<axis = 0>(x, m) r = Relu(c) "
    "a, b = Split<num_outputs = 2>(r) y = Sub(a, b)",
    "a constant for each row": "s = Shape(x) c = Expand(half, s) y = Add(x, c)",
    "sampled on a grid": "s = Constant<value_ints = [-1, 1, 2, 2]>() i = Reshape(x, s) g = GridSample(i, i) "
    "f = Flatten(g) y = Concat<axis = 1>(f, f)",
    "a loop": loop("d = Identity(c) m = Softmax(h) k = Add(m, x)"),
    "through strings": "t = Cast<to = 8>(x) y = Cast<to = 1>(t)",
}
# With the operator that is to blame.
MIXED = {
    "a mean": ("m = ReduceMean(x, first) y = Sub(x, m)", "ReduceMean"),
    "a softmax": ("y = Softmax<axis = 0>(x)", "Softmax"),
    "a scan": ("y = CumSum(x, zero)", "CumSum"),
    "a sort": ("k = Shape<end = 1>(x) y, i = TopK<axis = 0>(x, k)", "TopK"),
    "a reversal": ("end = Neg(far) y = Slice(x, last, end, first, last)", "Slice"),
    "one scale": ("q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", "DynamicQuantizeLinear"),
    "a product of rows": ("t = Transpose(x) g = MatMul(x, t) y = MatMul(g, x)", "MatMul"),
    "a sum over rows": ("t = Transpose(x) g = MatMul(t, x) y = MatMul(x, g)", "MatMul"),
    "a reshape for a transpose": ("s = Shape(x) t = Transpose(x) y = Reshape(t, s)", "Reshape"),
    "the first row": ("f = Gather(x, first) y = Add(x, f)", "Gather"),
    "the last row": ("f = Slice(x, last, far, first) y = Add(x, f)", "Slice"),
    "the batch's size": (ROWS + "f = Cast<to = 1>(n) y = Div(x, f)", ""),
    "a row's number": (OWN_ROW + "f = Cast<to = 1>(column) y = Add(x, f)", "Cast"),
    "the row before": (ROWS + "i = Sub(rows, one) y = Gather(x, i)", "Gather"),
    "a row that data names": ("i = ArgMax<axis = 1, keepdims = 0>(x) j = Mod(i, one) y = Gather(x, j)", "Gather"),
    "past its own row": (
        FLAT + "k = Range(zero, four, one) j = Sub(k, one) i = Add(starts, j) y = Gather(flat, i)",
        "Gather",
    ),
    "another stride": (FLAT + "k = Range(zero, four, one) i = Add(column, k) y = Gather(flat, i)", "Gather"),
    "tiled and regrouped": (
        "r = Constant<value_ints = [2, 1]>() t = Tile(x, r) s = Constant<value_ints = [-1, 2, 4]>() "
        "g = Reshape(t, s) y = ReduceSum<keepdims = 0>(g, second)",
        "Reshape",
    ),
    "statistics of the batch": (
        "c = Constant<value_floats = [1.0, 1.0, 1.0, 1.0]>() "
        "y, m, v = BatchNormalization<training_mode = 1>(x, c, c, c, c)",
        "BatchNormalization",
    ),
    "a squeeze": ("s = Squeeze(x) y = Softmax<axis = 0>(s)", "Squeeze"),
    "a branch on the size": (branch(ROWS + "c = Equal(n, one)"), "If"),
    "a branch on the values": (branch("m = ReduceMax<keepdims = 0>(x) c = Less(m, half)"), "ReduceMax"),
    "a loop that mixes": (loop("d = Identity(c) k = Softmax<axis = 0>(h)"), "Softmax"),
    "a loop as long as the batch": (loop("d = Identity(c) k = Sin(h)", ROWS + "t = Identity(n)"), "Loop"),
    "random numbers": ("r = RandomUniformLike<seed = 1.0>(x) y = Add(x, r)", "RandomUniformLike"),
}


def are_rows_independent_in(oracle, feed):
    try:
        together = oracle.run(None, feed)
        alone = [oracle.run(None, row) for row in rows_of(feed)]
        for index, output in enumerate(together):
            assert all(len(each[index]) == 1 for each in alone)
            assert_close(output, np.concatenate([each[index] for each in alone]), floor=0.5)
    except Exception:
        return False
    return True


def shapes_of(feed):
    return {name: value.shape for name, value in feed.items()}


@pytest.mark.parametrize("name", APART)
def test_rows_that_stay_apart(name):
    model = model_of(SIGNATURE, APART[name])
    assert are_rows_independent_in(load_oracle(model), {"x": normal(3, 4)})
    assert CPU.load(model).batching() == keelrt.Batching(True, True, "", "")


@pytest.mark.parametrize("name", MIXED)
def test_rows_that_mix(name):
    body, culprit = MIXED[name]
    model = model_of(SIGNATURE, body)
    assert not are_rows_independent_in(load_oracle(model), {"x": normal(3, 4) * np.float32([[0.1], [1], [9]])})
    facts = CPU.load(model).batching()
    assert not facts.rows_are_independent
    assert "node" in facts.why_not_independent and culprit in facts.why_not_independent
    assert facts.outputs_have_batch_axis == (name != "a squeeze")


@pytest.mark.filterwarnings("ignore::keelrt.Notice")
@pytest.mark.parametrize("block", range(4))
def test_random_graphs(block):
    """Nothing false is proved, and most of what is true is."""
    proved = independent = mixed = 0
    for seed in range(block * 100, (block + 1) * 100):
        graph = BatchedGraph(seed)
        session, oracle = CPU.load(graph.model), load_oracle(graph.model)
        for feed in graph.feeds:
            facts, holds = session.batching(shapes_of(feed)), are_rows_independent_in(oracle, feed)
            assert holds or not facts.rows_are_independent, f"seed {seed}"
            for part in (feed, rows_of(feed)[0]) if facts.outputs_have_batch_axis else ():
                assert len(session.run(None, part)[0]) == len(part["x0"]), f"seed {seed}"
            proved += facts.rows_are_independent
            independent += holds
            mixed += not holds
    assert proved > 0.85 * independent
    assert min(proved, mixed) > 50


def with_variable_batch(case, takes_all):
    """The first input, or all that are as long, with any number of rows. The others become constants."""
    graph, feed = case.model.graph, {}
    are_tensors = case.inputs and all(each.type.HasField("tensor_type") for each in graph.input)
    if not are_tensors or case.inputs[0].shape[:1] < (2,) or (takes_all and len(case.inputs) == 1):
        return None
    for declared, value in zip(list(graph.input), case.inputs, strict=True):
        graph.input.remove(declared)
        if not feed or (takes_all and value.shape[:1] == case.inputs[0].shape[:1]):
            dtype = declared.type.tensor_type.elem_type
            graph.input.append(helper.make_tensor_value_info(declared.name, dtype, ["batch", *value.shape[1:]]))
            feed[declared.name] = value
        else:
            graph.initializer.append(numpy_helper.from_array(value, declared.name))
    return feed


@pytest.mark.filterwarnings("ignore::keelrt.Notice")
def test_every_operator():
    """Over ONNX's node tests. ONNX Runtime lacks some of their operators, so KeelRT runs the rows."""
    proved = set()
    for name, takes_all in itertools.product(node_cases.names(), (False, True)):
        case = node_cases.load(name)
        if "_expanded" in name or not (feed := with_variable_batch(case, takes_all)):
            continue
        try:
            session = CPU.load(case.model)
        except keelrt.Error:
            continue
        if session.batching().rows_are_independent:
            assert are_rows_independent_in(session, feed), name
            proved.add(case.model.graph.node[0].op_type)
    assert proved >= {"ArgMax", "Attention", "GatherElements", "GroupNormalization", "LSTM", "MatMul", "TopK"}


def encoder_with_indexed_mask(as_tuples):
    """transformers makes a mask by indexing the padding mask with a Range over the batch and one over the keys."""

    class Encoder(networks.Encoder):
        def bias(self, mask):
            g = self.g
            batch, length = (g.Gather(g.Shape("input_ids"), axis) for axis in (0, 1))
            rows = g.Unsqueeze(g.Range(0, batch, 1), [1, 2, 3])
            keys = g.Unsqueeze(g.Add(g.Range(0, length, 1), 0), [0, 1, 2])
            mask = g.Cast(mask, to=TensorProto.BOOL)
            if as_tuples:
                shape = g.Shape(g.Max(rows, keys))
                seen = g.GatherND(
                    mask, g.Concat(*(g.Unsqueeze(g.Expand(each, shape), [-1]) for each in (rows, keys)), axis=-1)
                )
            else:
                places = g.Add(keys, g.Mul(rows, g.Gather(g.Shape(mask), [1])))
                seen = g.Reshape(g.Gather(g.Flatten(mask, axis=2), places), g.Shape(places))
            return g.Where(g.Expand(seen, g.Concat([1, 1], self.size(mask, 1), [1], axis=0)), 0.0, -np.inf)

    return Encoder("sdpa").model()


def recurrent_network():
    g = Graph()
    steps = g.Transpose(g.input("x", ("batch", "time", 4)), perm=[1, 0, 2])
    states, _ = g.LSTM(
        steps, g.weights(2, 12, 4), g.weights(2, 12, 3), hidden_size=3, direction="bidirectional", outputs=2
    )
    return g.model(g.Transpose(states, perm=[2, 0, 1, 3]))


NETWORKS = {
    "classifier": networks.classifier,
    "segmenter": networks.segmenter,
    "vision transformer": networks.vision_transformer,
    "statically quantised": networks.quantised,
    "recurrent": recurrent_network,
    "mask by tuples": lambda: encoder_with_indexed_mask(True),
    "mask by flat index": lambda: encoder_with_indexed_mask(False),
    **{f"encoder {each}": lambda each=each: networks.Encoder(each).model() for each in networks.SPELLINGS},
}


@pytest.mark.parametrize("name", NETWORKS)
def test_usual_networks_are_proved(name):
    assert CPU.load(NETWORKS[name]()).batching().why_not_independent == ""


def test_a_mask_shorter_than_the_keys_would_read_the_next_row():
    session = CPU.load(encoder_with_indexed_mask(False))
    assert session.batching({"input_ids": (2, 6), "attention_mask": (2, 6)}).rows_are_independent
    assert not session.batching({"input_ids": (2, 6), "attention_mask": (2, 1)}).rows_are_independent


def test_a_size_of_one_may_change_what_is_proved():
    """Squeezed, the last axis is the batch."""
    body = "c = Shape<start = 1>(x) k = Equal(c, second) "
    body += """y = If(k) <then_branch = a () => (float[n] t) { s = Squeeze(x, second) t = Softmax(s) },
                          else_branch = b () => (float[n, m] e) { e = Softmax(x) }>"""
    session = CPU.load(model_of("(float[n, m] x) => (y)", body))
    assert session.batching().rows_are_independent
    assert [session.batching({"x": (3, size)}).rows_are_independent for size in (2, 1, 0, 5)] == [
        True,
        False,
        True,
        True,
    ]


def test_a_list_of_detections_has_no_batch_axis():
    session = CPU.load(networks.detector_tail())
    facts = session.batching()
    assert (facts.rows_are_independent, facts.outputs_have_batch_axis) == (False, False)
    assert f'the output "{session.get_outputs()[0].name}"' in facts.why_no_batch_axis


def test_only_the_named_outputs_count():
    session = CPU.load(
        model_of("(float[n, 4] x) => (float[n, 4] y, float z)", "y = Neg(x) z = ReduceSum<keepdims = 0>(x)")
    )
    assert [session.batching(None, names).rows_are_independent for names in (["y"], ["z"], None)] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ("float[n, 4] x, float k", '"k" is a scalar'),
        ("float[n, 4] x, float[4] k", '"k" has a first axis of fixed size'),
    ],
)
def test_an_input_without_rows(inputs, reason):
    facts = CPU.load(model_of(f"({inputs}) => (float[n, 4] y)", "y = Mul(x, k)")).batching()
    assert not facts.rows_are_independent and reason in facts.why_not_independent


def depends_on_other_rows(session, feed):
    together = session.run(None, feed)[0]
    for row in range(len(together)):
        others = {name: np.roll(value, 1, axis=0) for name, value in feed.items()}
        for name, value in feed.items():
            others[name][row] = value[row]
        if not np.allclose(session.run(None, others)[0][row], together[row], rtol=1e-4, atol=1e-4, equal_nan=True):
            return True
    return False


@pytest.mark.filterwarnings("ignore::keelrt.Notice")
def test_random_graphs_of_a_fixed_batch():
    proved = mixed = 0
    for seed in range(400, 520):
        graph = BatchedGraph(seed)
        feed = graph.feeds[0]
        # With the size written in, no proof for a variable batch applies.
        for declared in graph.model.graph.input:
            shape, name = feed[declared.name].shape, declared.name
            declared.CopyFrom(helper.make_tensor_value_info(name, declared.type.tensor_type.elem_type, shape))
            graph.model.graph.initializer.append(numpy_helper.from_array(np.int64(shape), f"{name} shape"))
            for node in graph.model.graph.node:
                node.input[:] = [f"{name} fixed" if each == name else each for each in node.input]
            graph.model.graph.node.insert(0, helper.make_node("Reshape", [name, f"{name} shape"], [f"{name} fixed"]))
        session = CPU.load(graph.model)
        facts = session.batching(shapes_of(feed))
        assert not (facts.rows_are_independent and depends_on_other_rows(session, feed)), f"seed {seed}"
        proved += facts.rows_are_independent
        mixed += not facts.rows_are_independent
    assert min(proved, mixed) > 20


@pytest.mark.parametrize(
    ("body", "holds"),
    [
        ("s = Constant<value_ints = [8, 2]>() r = Reshape(x, s) m = Softmax(r) t = Shape(x) y = Reshape(m, t)", True),
        (APART["gathered elements"], True),
        ("s = Constant<value_ints = [2, 8]>() r = Reshape(x, s) m = Softmax(r) t = Shape(x) y = Reshape(m, t)", False),
        ("y = Transpose(x)", False),
        ("t = Transpose(x) y = Add(x, t)", False),
        ("m = ReduceSum<keepdims = 0>(x, second) y = Add(x, m)", False),
    ],
)
def test_a_fixed_batch_as_long_as_another_axis(body, holds):
    session = CPU.load(model_of("(float[4, 4] x) => (float[4, 4] y)", body))
    assert session.batching({"x": (4, 4)}).rows_are_independent == holds
    assert depends_on_other_rows(session, {"x": normal(4, 4)}) != holds
    assert "fixed size" in session.batching().why_not_independent


def test_an_undeclared_rank_is_proved_once_it_is_given():
    session = CPU.load(model_of("(float[] x) => (float[] y)", "y = Softmax(x)"))
    assert "no declared rank" in session.batching().why_not_independent
    assert [session.batching({"x": shape}).rows_are_independent for shape in ((2, 3), (2,), (-1, -1))] == [
        True,
        False,
        True,
    ]


def test_an_engine_file(tmp_path):
    for name, body in (("apart", APART["top k"]), ("mixed", MIXED["a scan"][0])):
        CPU.load(model_of(SIGNATURE, body)).save(tmp_path / name)
        assert CPU.load(tmp_path / name).batching().rows_are_independent == (name == "apart")


@pytest.mark.parametrize(
    ("shapes", "outputs", "message"),
    [
        ({"z": (1, 4)}, None, 'no input named "z"'),
        ({"x": (1, 5)}, None, "declares n x 4"),
        (None, ["z"], 'no output named "z"'),
    ],
)
def test_mistakes_in_the_question(shapes, outputs, message):
    with pytest.raises(keelrt.InvalidArgument, match=message):
        CPU.load(model_of(SIGNATURE, "y = Neg(x)")).batching(shapes, outputs)
