"""The operators of ai.onnx.ml, against ONNX Runtime."""

import numpy as np
import pytest
from checking import Setting, assert_close
from graphs import Graph, normal
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import keelrt

ML = {"domain": "ai.onnx.ml"}
FEATURES = 5
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


def model_of(build, dtype=np.float32, shape=("n", FEATURES), opset=3):
    g = Graph()
    outputs = build(g, g.input("x", shape, dtype))
    return g.model(*np.atleast_1d(outputs), opsets={"ai.onnx.ml": opset})


def samples(dtype=np.float32, nans=False):
    """Halves, so that they meet the thresholds."""
    feeds = [np.round(normal(n, FEATURES) * 2) / 2 for n in (40, 1, 300)]
    return [{"x": np.where(nans & (x > 1.2), np.nan, x).astype(dtype)} for x in feeds]


def forest(prefix, targets, trees=7, depth=5, modes=MODES, positive=False):
    rng = np.random.default_rng(depth)
    nodes, leaves = [], []

    def grow(tree, first, levels):
        """Returns the id after those that it used. The false branches make a long spine."""
        node = [tree, first, rng.integers(FEATURES), "LEAF", rng.integers(-3, 4) / 2, 0, 0, rng.integers(2)]
        nodes.append(node)
        if levels == 0:
            leaves.extend(
                (tree, first, target, rng.random() / trees if positive else rng.normal()) for target in targets
            )
            return first + 1
        node[3], node[5] = str(rng.choice(modes)), first + 1
        node[6] = grow(tree, first + 1, rng.integers(min(levels, 4)))
        return grow(tree, node[6], levels - 1)

    for tree in range(trees):
        grow(tree, 0, depth if tree != 1 else 0)
    names = ["treeids", "nodeids", "featureids", "modes", "values", "truenodeids", "falsenodeids"]
    columns = zip([*names, "missing_value_tracks_true"], zip(*nodes, strict=True), strict=True)
    weights = zip(["treeids", "nodeids", "ids", "weights"], zip(*leaves, strict=True), strict=True)
    return {f"nodes_{name}": each for name, each in columns} | {f"{prefix}_{name}": each for name, each in weights}


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(("depth", "dtype"), [(5, np.float32), (50, np.float32), (9, np.float64)])
def test_tree_regressor(device, aggregate, depth, dtype):
    attributes = forest("target", [0, 1, 2], depth=depth, modes=MODES[:-1]) | {
        "n_targets": 3,
        "base_values": [1.0, 2.0, 3.0],
    }
    model = model_of(lambda g, x: g.TreeEnsembleRegressor(x, aggregate_function=aggregate, **attributes, **ML), dtype)
    device.check(model, samples(dtype, nans=True))


def test_trees_where_onnx_runtime_departs_from_onnx(device):
    """It takes NaN as unequal whatever the node says, and drops the base value of a target that has no weights."""
    attributes = forest("target", [0, 2]) | {"n_targets": 3, "base_values": [1.0, 2.0, 3.0]}
    model, feed = model_of(lambda g, x: g.TreeEnsembleRegressor(x, **attributes, **ML)), samples(nans=True)[0]
    assert_close(device.load(model).run(None, feed), ReferenceEvaluator(model).run(None, feed))


CLASSIFIERS = {
    "three labels": forest("class", [0, 1, 2]) | {"classlabels_strings": ["a", "b", "é"], "post_transform": "SOFTMAX"},
    "probability": forest("class", [0], positive=True) | {"classlabels_int64s": [0, 1]},
    "margin": forest("class", [0]) | {"classlabels_int64s": [0, 1], "post_transform": "LOGISTIC", "base_values": [0.3]},
    "two strings": forest("class", [0], positive=True) | {"classlabels_strings": ["no", "yes"]},
    "probit": forest("class", [0, 1, 2], positive=True) | {"classlabels_int64s": [4, 5, 6], "post_transform": "PROBIT"},
}


def tree_classifier(name):
    def build(g, x):
        label, scores = g.TreeEnsembleClassifier(x, outputs=2, **CLASSIFIERS[name], **ML)
        labels = {key: value for key, value in CLASSIFIERS[name].items() if key.startswith("classlabels")}
        return [label, g.ZipMap(scores, **labels, **ML)]

    return build


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_tree_classifier_and_zip_map(device, name):
    session = device.check(model_of(tree_classifier(name)), samples())
    key = "string" if "classlabels_strings" in CLASSIFIERS[name] else "int64"
    assert [each.type for each in session.get_outputs()] == [f"tensor({key})", f"seq(map({key},tensor(float)))"]
    assert session.run(None, {"x": normal(0, FEATURES)})[1] == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_falsenodeids": lambda ids: [0] * len(ids)}, "cycle"),
        ({"nodes_truenodeids": lambda ids: [999] * len(ids)}, "has no node 999"),
        ({"nodes_featureids": lambda ids: [FEATURES] * len(ids)}, "read feature 5, but the input has only 5"),
        ({"nodes_values": lambda values: values[1:]}, "nodes_values has"),
        ({"target_ids": lambda ids: [1] * len(ids)}, "target 1 of 1"),
    ],
)
def test_a_broken_tree_is_refused(device, change, message):
    attributes = forest("target", [0])
    attributes |= {name: edit(attributes[name]) for name, edit in change.items()}
    with pytest.raises(keelrt.InvalidModel, match=message):
        device.load(model_of(lambda g, x: g.TreeEnsembleRegressor(x, n_targets=1, **attributes, **ML)))


def reals(*shape, seed=0):
    return normal(*shape, seed=seed).ravel().tolist()


def linear_models(transform):
    def build(g, x):
        shared = {"coefficients": reals(3, FEATURES), "intercepts": reals(3), "post_transform": transform, **ML}
        return [
            *g.LinearClassifier(x, classlabels_strings=list("xyz"), outputs=2, **shared),
            g.LinearRegressor(x, targets=3, **shared),
        ]

    return build


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(device, transform):
    device.check(model_of(linear_models(transform)), samples())


def support_vector_machines(kernel, counts, probabilities):
    vectors, pairs = sum(counts), len(counts) * (len(counts) - 1) // 2
    shared = {
        "kernel_type": kernel,
        "kernel_params": [0.2, 0.5, 3.0],
        "support_vectors": reals(vectors, FEATURES),
        **ML,
    }
    fitted = {"prob_a": reals(pairs, seed=1), "prob_b": reals(pairs, seed=2)} if probabilities else {}

    def build(g, x):
        classified = g.SVMClassifier(
            x,
            classlabels_ints=range(10, 10 + len(counts)),
            vectors_per_class=counts,
            coefficients=reals(len(counts) - 1, vectors),
            rho=reals(pairs),
            outputs=2,
            **fitted,
            **shared,
        )
        one_class = int(probabilities)
        regressed = g.SVMRegressor(
            x, n_supports=vectors, coefficients=reals(vectors), rho=[0.1], one_class=one_class, **shared
        )
        return [*classified, g.Reshape(regressed, [-1, 1])]

    return build


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("counts", [[3, 4], [2, 3, 1, 4]], ids=str)
@pytest.mark.parametrize("probabilities", [False, True])
def test_support_vector_machines(device, kernel, counts, probabilities):
    model = model_of(support_vector_machines(kernel, counts, probabilities))
    model.graph.output[2].type.tensor_type.elem_type = 1
    device.check(model, samples())


FEATURE_OPERATORS = {
    "scaler": lambda g, x: g.Scaler(x, offset=reals(FEATURES), scale=reals(FEATURES, seed=1), **ML),
    "one scale": lambda g, x: g.Scaler(x, offset=[1.0], scale=[3.0], **ML),
    "binarizer": lambda g, x: g.Binarizer(x, threshold=0.5, **ML),
    **{norm: lambda g, x, norm=norm: g.Normalizer(x, norm=norm, **ML) for norm in ("MAX", "L1", "L2")},
    "imputer": lambda g, x: g.Imputer(
        g.Log(x), imputed_value_floats=reals(FEATURES), replaced_value_float=np.nan, **ML
    ),
    "integer imputer": lambda g, x: g.Cast(
        g.Imputer(g.Cast(x, to=7), imputed_value_int64s=[9], replaced_value_int64=1, **ML), to=1
    ),
    "extractor": lambda g, x: g.ArrayFeatureExtractor(x, [[4], [0]], **ML),
    "vectorizer": lambda g, x: g.Relu(g.FeatureVectorizer(x, g.Neg(x), inputdimensions=[FEATURES, 7], **ML)),
    "one hot": lambda g, x: g.OneHotEncoder(x, cats_int64s=[1, -1, 0], **ML),
    "float labels": lambda g, x: g.LabelEncoder(
        x, keys_floats=[0.5, -1.0, 0.0], values_strings=list("abc"), default_string="?", **ML
    ),
    "categories": lambda g, x: g.OneHotEncoder(
        g.CategoryMapper(g.Cast(x, to=7), cats_int64s=[0, 1], cats_strings=["nought", "one"], **ML),
        cats_strings=["_Unused", "one"],
        **ML,
    ),
}


@pytest.mark.parametrize("name", FEATURE_OPERATORS)
def test_feature_operator(device, name):
    model = model_of(FEATURE_OPERATORS[name])
    model.graph.output[0].type.tensor_type.elem_type = model.graph.output[0].type.tensor_type.elem_type or 1
    device.check(model, samples())


@pytest.mark.parametrize("count", [1, 2, 3, 1000])
def test_label_encoder_finds_every_key(device, count):
    keys = np.random.default_rng(0).permutation(count) * (2**53 // count) * 2 + 1
    attributes = {"keys_tensor": numpy_helper.from_array(keys), "values_int64s": range(count), **ML}
    model = model_of(lambda g, x: g.LabelEncoder(x, **attributes), np.int64, ["n"], opset=4)
    device.check(model, [{"x": np.concatenate([keys, keys - 1, keys + 1])}])


def test_an_unknown_category_can_be_an_error(device):
    model = model_of(lambda g, x: g.OneHotEncoder(x, cats_strings=["a", "b"], zeros=0, **ML), object, ["n"])
    session = device.check(model, [{"x": np.array(["b", "a"], object)}])
    with pytest.raises(keelrt.InvalidArgument, match="unknown category"):
        session.run(None, {"x": ["a", "c"]})


@pytest.mark.parametrize(
    ("key_type", "operator", "attributes", "given"),
    [
        (8, "DictVectorizer", {"string_vocabulary": ["a", "b", "c"]}, {"c": 1.5, "new": 2.0, "a": -1.0}),
        (7, "DictVectorizer", {"int64_vocabulary": [5, 3]}, {3: 1.5, 4: 2.0}),
        (7, "CastMap", {}, {7: 1.5, 2: 2.5, 4: 3.5}),
        (7, "CastMap", {"map_form": "SPARSE", "max_map": 6}, {5: 1.5, 2: 2.5}),
    ],
)
def test_maps_as_inputs(device, key_type, operator, attributes, given):
    g = Graph()
    g.inputs.append(
        helper.make_value_info("m", helper.make_map_type_proto(key_type, helper.make_tensor_type_proto(1, [])))
    )
    session = device.check(g.model(getattr(g, operator)("m", **attributes, **ML)), [{"m": given}])
    with pytest.raises(keelrt.InvalidArgument, match="dictionary"):
        session.run(None, {"m": normal(3)})


def test_nan_is_an_unknown_category(device):
    g = Graph()
    model = g.model(g.OneHotEncoder(g.input("x", [3]), cats_int64s=[0, 1], **ML))
    (y,) = device.load(model).run(None, {"x": np.float32([1, np.nan, 0])})
    assert y.tolist() == [[0, 1], [0, 0], [1, 0]]


@pytest.mark.gpu
def test_linear_models_keep_float32_where_matmuls_use_tf32():
    weights, x = normal(8, 64), normal(500, 64, seed=1)
    model = model_of(
        lambda g, x: g.LinearRegressor(x, coefficients=weights.ravel(), targets=8, **ML), shape=("n", 64), opset=1
    )
    assert_close(Setting("cuda", "tf32").load(model).run(None, {"x": x})[0], x @ weights.T, 1e-5, 1e-6, "scores")
