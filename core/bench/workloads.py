"""Layers and small networks with random weights, compiled like any model."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable

import numpy as np
from obliq.bench.case import Case
from obliq.compiler.pipeline import compile_graph
from obliq.compiler.settings import Settings
from obliq.errors import InputError
from obliq.ir.builder import MAX_CONSTANT_SIZE, Builder, check_size
from obliq.ir.evaluate import Array, evaluate
from obliq.ir.graph import Graph, Node, Origin, Output, Shape
from obliq.plan import Link, Rounding

# BERT-base's layer.
_HIDDEN, _HEADS, _FEED_FORWARD = 768, 12, 3072
_SAMPLES = 4
# Relative to the largest plain output.
_TOLERANCE = 0.02


class _Network(Builder):
    """A graph with one input, of which it keeps samples. The first is the one to run."""

    def __init__(self, name: str) -> None:
        super().__init__(Origin(name, name))
        self.rng = np.random.default_rng(0)

    def enter(self, samples: Array) -> Node:
        self._samples = [{"x": sample} for sample in samples]
        self._input = self.input("x", samples.shape[1:], samples.dtype.name)
        return self._input

    def gaussian(self, deviation: float, shape: Shape) -> Array:
        check_size(shape, MAX_CONSTANT_SIZE)
        return deviation * self.rng.standard_normal(shape, np.float32)

    def client_data(self, shape: Shape, deviation: float = 1) -> Node:
        return self.enter(self.gaussian(deviation, (_SAMPLES, *shape)))

    def shared_data(self, shape: Shape, deviation: float) -> Node:
        """Each party has a part, as inside a network. A sole owner would need no protocol."""
        part = deviation / math.sqrt(2)
        return self.add(self.client_data(shape, part), self.weights(part, *shape))

    def weights(self, deviation: float, *shape: int, mean: float = 0) -> Node:
        return self.constant(mean + self.gaussian(deviation, shape), public=False)

    def dense(self, x: Node, width: int, deviation: float = 0.04) -> Node:
        product = self.matmul(x, self.weights(deviation, x.shape[-1], width))
        return self.add(product, self.weights(0.02, width))

    def layer_norm(self, x: Node) -> Node:
        gain, bias = self.weights(0.1, x.shape[-1], mean=1), self.weights(0.1, x.shape[-1])
        return self.add(self.mul(self.normalize(x, 1e-5, center=True), gain), bias)

    def attention(self, x: Node) -> Node:
        query, key, value = (
            self.transpose(self.reshape(self.dense(x, _HIDDEN), (*x.shape[:2], _HEADS, -1)), order)
            for order in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
        )
        scores = self.mul(self.matmul(query, key), 1 / math.sqrt(_HIDDEN // _HEADS))
        heads = self.transpose(self.matmul(self.softmax(scores), value), (0, 2, 1, 3))
        return self.dense(self.reshape(heads, x.shape), _HIDDEN)

    def finish(self, result: Node, link: Link, rounding: Rounding) -> Case:
        graph = Graph((self._input,), (Output("y", result, "float32"),))
        variant = compile_graph(
            graph, self._samples, {}, Settings(link, rounding, _TOLERANCE)
        ).variant
        inputs = self._samples[0]
        expected = evaluate(graph, inputs)["y"]
        tolerance = _TOLERANCE * float(np.abs(expected).max())
        return Case(variant, inputs, expected, tolerance, inputs["x"].size)


def relu(link: Link, size: str = "65536", rounding: Rounding = "fast") -> Case:
    net = _Network("relu")
    return net.finish(net.relu(net.shared_data(_parse(size), 2)), link, rounding)


def gelu(link: Link, size: str = "32x3072", rounding: Rounding = "fast") -> Case:
    net = _Network("gelu")
    return net.finish(net.function("gelu", net.shared_data(_parse(size), 2)), link, rounding)


def softmax(link: Link, size: str = "12x32x32", rounding: Rounding = "fast") -> Case:
    net = _Network("softmax")
    return net.finish(net.softmax(net.shared_data(_parse(size), 2)), link, rounding)


def layernorm(link: Link, size: str = "32x768", rounding: Rounding = "fast") -> Case:
    net = _Network("layernorm")
    return net.finish(net.layer_norm(net.shared_data(_parse(size), 1)), link, rounding)


def matmul(link: Link, size: str = "32x768x768", rounding: Rounding = "fast") -> Case:
    net, (rows, inner, columns) = _Network("matmul"), _parse(size, "ROWSxINNERxCOLUMNS")
    product = net.matmul(net.client_data((rows, inner)), net.weights(0.04, inner, columns))
    return net.finish(product, link, rounding)


def embedding(link: Link, size: str = "32x30522x768", rounding: Rounding = "fast") -> Case:
    net, (count, rows, width) = _Network("embedding"), _parse(size, "IDSxROWSxWIDTH")
    ids = net.enter(net.rng.integers(0, rows, (_SAMPLES, count)))
    return net.finish(net.gather(net.weights(0.05, rows, width), ids), link, rounding)


def mlp(link: Link, size: str = "1", rounding: Rounding = "fast") -> Case:
    net, (batch,) = _Network("mlp"), _parse(size, "BATCH")
    check_size((batch, 784))
    x = net.enter(net.rng.random((_SAMPLES, batch, 784), np.float32))
    for layer, (inner, width) in enumerate(itertools.pairwise((784, 128, 128, 10))):
        x = net.dense(net.relu(x) if layer else x, width, math.sqrt(2 / inner))
    return net.finish(x, link, rounding)


def encoder(
    link: Link, layers: int = 1, tokens: int = 32, size: str = "1", rounding: Rounding = "fast"
) -> Case:
    if min(layers, tokens) < 1:
        raise InputError("--layers and --tokens must be at least 1.")
    net, (batch,) = _Network("encoder"), _parse(size, "BATCH")
    x = net.client_data((batch, tokens, _HIDDEN))
    for _ in range(layers):
        x = net.layer_norm(net.add(x, net.attention(x)))
        expanded = net.function("gelu", net.dense(x, _FEED_FORWARD))
        x = net.layer_norm(net.add(x, net.dense(expanded, _HIDDEN)))
    return net.finish(x, link, rounding)


def _parse(size: str, form: str | None = None) -> Shape:
    parts = size.split("x")
    positive = all(re.fullmatch("[1-9][0-9]{0,8}", part) for part in parts)
    if not positive or (form and len(parts) != len(form.split("x"))):
        raise InputError(f"--size is {size!r}; give positive numbers, as in {form or '32x768'}.")
    shape = tuple(map(int, parts))
    for extent in shape:
        check_size([extent])
    return shape


BENCHMARKS: dict[str, Callable[..., Case]] = {
    "relu": relu,
    "gelu": gelu,
    "softmax": softmax,
    "layernorm": layernorm,
    "matmul": matmul,
    "embedding": embedding,
    "mlp": mlp,
    "encoder": encoder,
}
