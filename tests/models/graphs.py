"""A terse way to write ONNX models with seeded random weights."""

import itertools

import numpy as np
from onnx import helper, numpy_helper, shape_inference


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).normal(size=shape), np.float32)


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def value_info(name, shape, dtype=np.float32):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


class Graph:
    """`g.Relu(x)` adds a node and returns the name of its output, or with `outputs=N` a list of names.

    An operand that is not a name becomes an initializer; Python's floats are float32 and its integers int64.
    """

    def __init__(self, opset=17, seed=0):
        self.opset = opset
        self.random = np.random.default_rng(seed)
        self.inputs, self.nodes, self.initializers = [], [], []
        self.numbers = itertools.count()

    def input(self, name, shape, dtype=np.float32):
        self.inputs.append(value_info(name, shape, dtype))
        return name

    def weights(self, *shape, scale=1.0, mean=0.0):
        return np.asarray(self.random.normal(mean, scale, shape), np.float32)

    def operand(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32)
        self.initializers.append(numpy_helper.from_array(array, f"c{next(self.numbers)}"))
        return self.initializers[-1].name

    def __getattr__(self, op):
        def add(*operands, outputs=None, **attributes):
            names = [f"{op.lower()}{next(self.numbers)}" for _ in range(outputs or 1)]
            self.nodes.append(
                helper.make_node(op, list(map(self.operand, operands)), names, f"/{names[0]}", **attributes)
            )
            return names if outputs else names[0]

        return add

    def model(self, *outputs, opsets=None):
        graph = helper.make_graph(
            self.nodes, "test", self.inputs, list(map(helper.make_empty_tensor_value_info, outputs)), self.initializers
        )
        domains = {node.domain: 1 for node in self.nodes} | {"": self.opset} | (opsets or {})
        model = helper.make_model(
            graph, ir_version=10, opset_imports=[helper.make_opsetid(*each) for each in domains.items()]
        )
        model = shape_inference.infer_shapes(model)  # only to declare the outputs
        del model.graph.value_info[:]
        return model
