"""Seeded random ONNX graphs. Each step keeps its result continuous and of moderate size."""

import numpy as np
import onnx
from onnx import helper


class _Growing:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        self.shapes = {"x": tuple(self.random.integers(2, 6, 3).tolist())}

    def choose(self, options):
        return options[self.random.integers(len(options))]

    def constant(self, value):
        name = f"w{len(self.weights)}"
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(onnx.numpy_helper.from_array(array, name))
        return name

    def weight(self, *shape, scale=1.0):
        return self.constant(self.random.standard_normal(shape) * scale)

    def node(self, op, *inputs, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def partner(self, shape):
        """An earlier value of this shape, or a weight that broadcasts to it."""
        if self.random.random() < 0.5:
            return self.choose([name for name, other in self.shapes.items() if other == shape])
        return self.weight(
            *(self.choose([1, length]) for length in shape[self.choose([0, 1, 2]) :])
        )


def _unary(g, x, shape):
    ops = ["Relu", "Tanh", "Sigmoid", "Gelu", "Abs", "Neg", "Softplus", "LeakyRelu", "Erf", "Sin"]
    return g.node(g.choose(ops), x), shape


def _binary(g, x, shape):
    operands = [x, g.partner(shape)][:: g.choose([1, -1])]
    return g.node(g.choose(["Add", "Sub", "Mul", "Mul", "Max", "Min"]), *operands), shape


def _of_positive(g, x, shape):
    positive = g.node("Add", g.node("Abs", x), g.constant(0.5))
    return g.node(g.choose(["Log", "Sqrt", "Reciprocal"]), positive), shape


def _choice(g, x, shape):
    other = g.partner(shape)
    return g.node("Where", g.node("Less", x, other), other, x), shape


def _linear(g, x, shape):
    width = g.choose([2, 3, 7])
    if g.random.random() < 0.3:
        return g.node("MatMul", g.weight(width, shape[1], scale=0.5), x), (
            shape[0],
            width,
            shape[2],
        )
    return g.node("MatMul", x, g.weight(shape[2], width, scale=0.5)), (*shape[:2], width)


def _scores(g, x, shape):
    keys = g.node("Transpose", g.node("Tanh", x), perm=[0, 2, 1])
    return g.node("MatMul", x, keys), (shape[0], shape[1], shape[1])


def _convolution(g, x, shape):
    groups = g.choose([1, shape[1]])
    kernels = g.weight(shape[1], shape[1] // groups, 3, scale=0.4)
    return g.node("Conv", x, kernels, pads=[1, 1], group=groups), shape


def _pool(g, x, shape):
    return g.node(g.choose(["MaxPool", "AveragePool"]), x, kernel_shape=[2], pads=[1, 0]), shape


def _softmax(g, x, shape):
    return g.node(g.choose(["Softmax", "LogSoftmax"]), x, axis=g.choose([0, 1, 2])), shape


def _layer_norm(g, x, shape):
    gain, bias = g.weight(shape[2]), g.weight(shape[2])
    return g.node("LayerNormalization", x, gain, bias, epsilon=0.1), shape


def _reduction(g, x, shape):
    axis = g.choose([0, 1, 2])
    reduced = g.node(g.choose(["ReduceMean", "ReduceMax", "ReduceSum"]), x, g.constant([axis]))
    return g.node("Add", reduced, x), shape


def _transpose(g, x, shape):
    perm = g.random.permutation(3).tolist()
    return g.node("Transpose", x, perm=perm), tuple(shape[axis] for axis in perm)


def _reshape(g, x, shape):
    target = tuple(g.random.permutation(shape).tolist())
    return g.node("Reshape", x, g.constant(target)), target


def _take(g, x, shape):
    axis, count = g.choose([0, 1, 2]), g.choose([1, 2, 3])
    indices = g.constant(g.random.integers(-shape[axis], shape[axis], count))
    return g.node("Gather", x, indices, axis=axis), (*shape[:axis], count, *shape[axis + 1 :])


def _concat(g, x, shape):
    axis = int(np.argmin(shape))
    joined = g.node("Concat", x, g.node("Relu", x), axis=axis)
    return joined, (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :])


_STEPS = [_unary, _binary, _binary, _binary, _of_positive, _choice, _linear, _linear, _scores]
_STEPS += [_convolution, _pool, _softmax, _layer_norm, _reduction]
_STEPS += [_transpose, _reshape, _take, _take, _concat]


def random_graph(seed):
    """A model with the input `x`, and nine samples of that input."""
    g = _Growing(seed)
    for _ in range(g.random.integers(3, 11)):
        x = g.choose(list(g.shapes)[-2:] + list(g.shapes)[-1:] * 3)
        name, shape = g.choose(_STEPS)(g, x, g.shapes[x])
        g.shapes[name] = shape
    results = list(g.shapes)[-g.choose([1, 1, 2]) :]
    inputs, outputs = (
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, g.shapes[n]) for n in names]
        for names in (["x"], results)
    )
    graph = helper.make_graph(g.nodes, "random", inputs, outputs, g.weights)
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return proto, [{"x": g.random.standard_normal(g.shapes["x"], np.float32)} for _ in range(9)]
