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


def _across_the_batch(g, x, shape):
    """Rows interact, but only where an entry is far beyond the samples."""
    excess = g.node("Relu", g.node("Sub", x, g.constant(1e3)))
    return g.node("Add", x, g.node("ReduceMax", excess, g.constant([0]))), shape


def _sharp_norm(g, x, shape):
    if g.random.random() < 0.5:
        return g.node("LayerNormalization", x, g.weight(shape[2]), epsilon=1e-12), shape
    size = g.node("ReduceL1", x, g.constant([2]))
    return g.node("Div", x, g.node("Add", size, g.constant(1e-12))), shape


def _model(g, source, results, types=None):
    inputs, outputs = (
        [
            helper.make_tensor_value_info(
                n, (types or {}).get(n, onnx.TensorProto.FLOAT), g.shapes[n]
            )
            for n in names
        ]
        for names in ([source], results)
    )
    graph = helper.make_graph(g.nodes, "random", inputs, outputs, g.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def _grow(g, steps, count):
    for _ in range(count):
        x = g.choose(list(g.shapes)[-2:] + list(g.shapes)[-1:] * 3)
        name, shape = g.choose(steps)(g, x, g.shapes[x])
        g.shapes[name] = shape


def _samples(g, shape, count):
    return [g.random.standard_normal(shape, np.float32) for _ in range(count)]


def unlike_columns(seed):
    """A model whose input and output have columns over ten decades, and 33 samples."""
    g = _Growing(seed)
    shape = g.shapes.pop("x")
    sizes = 10 ** g.random.uniform(-5, 5, shape[2])
    means = sizes * g.choose([0, 3, 100])
    centred = g.node("Sub", "x", g.constant(means))
    if g.random.random() < 0.5:
        g.shapes[g.node("Div", centred, g.constant(sizes))] = shape
    else:
        weights = g.random.standard_normal((shape[2], shape[2])) / sizes[:, None] / 2
        g.shapes[g.node("MatMul", centred, g.constant(weights))] = shape
    _grow(g, _STEPS, g.random.integers(1, 5))
    last, width = list(g.shapes)[-1], g.choose([2, 5])
    weights = g.random.standard_normal((g.shapes[last][2], width)) * 10 ** g.random.uniform(
        -5, 5, width
    )
    result = g.node("MatMul", last, g.constant(weights))
    g.shapes |= {"x": shape, result: (*g.shapes[last][:2], width)}
    samples = [{"x": (means + sizes * x).astype(np.float32)} for x in _samples(g, shape, 33)]
    return _model(g, "x", [result]), samples


def whole_steps(seed):
    """A step function of one product, quotient or root, and an input full of ties."""
    g = _Growing(seed)
    g.shapes["x"] = (60,)
    x = g.random.integers(-300, 300, 60) * g.choose([1, 1, 0.1, 0.25, 0.01, 1000])
    factor = g.constant(g.choose([7, 10, -3, 0.1, 0.3, 60, 1000]) * np.ones(g.choose([1, 60])))
    formula = g.choose(["Mul", "Div", "Sqrt", "Square", "Inverse", "Identity"])
    x = np.abs(x) if formula == "Sqrt" else x[x != 0].repeat(2)[:60] if formula == "Inverse" else x
    operands = {"Sqrt": ["x"], "Identity": ["x"], "Square": ["x", "x"], "Inverse": [factor, "x"]}
    op = {"Square": "Mul", "Inverse": "Div"}.get(formula, formula)
    value = g.node(op, *operands.get(formula, ["x", factor]))
    step, element = (
        g.choose(["Floor", "Ceil", "Round", "Cast", "Less", "GreaterOrEqual", "Equal"]),
        1,
    )
    if step == "Cast":
        result, element = g.node(step, value, to=7), 7
    elif step in ("Floor", "Ceil", "Round"):
        result = g.node(step, value)
    else:
        result, element = g.node(step, value, g.constant(g.random.integers(-3, 12, 60) * 1.0)), 9
    g.shapes[result] = (60,)
    return _model(g, "x", [result], {result: element}), {"x": x.astype(np.float32)}


def normalising(seed):
    """A model that may normalise sharply and mix its rows, and 17 samples."""
    g = _Growing(seed)
    shape = g.shapes["x"]
    _grow(
        g,
        [_unary, _linear, _linear, _choice, _sharp_norm, _across_the_batch],
        g.random.integers(1, 4),
    )
    last = list(g.shapes)[-1]
    result, g.shapes[result] = _sharp_norm(g, last, g.shapes[last])
    return _model(g, "x", [result]), [{"x": x} for x in _samples(g, shape, 17)]


def random_graph(seed):
    """A model with the input `x`, and nine samples of that input."""
    g = _Growing(seed)
    _grow(g, _STEPS, g.random.integers(3, 11))
    proto = _model(g, "x", list(g.shapes)[-g.choose([1, 1, 2]) :])
    return proto, [{"x": x} for x in _samples(g, g.shapes["x"], 9)]
