"""The operators of `ai.onnx.ml` that scikit-learn's linear models and pipelines use."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from obliq.converters import algebra, steps
from obliq.converters.registry import Operator, Outputs, rule
from obliq.converters.rules.indexing import gathered
from obliq.converters.rules.normalization import share_of, unit_rows
from obliq.converters.selection import arg_max
from obliq.ir.builder import Builder, GraphError
from obliq.ir.graph import Node

_TRANSFORMS: dict[str, Callable[[Builder, Node], Node]] = {
    "NONE": lambda b, x: x,
    "SOFTMAX": Builder.softmax,
    "LOGISTIC": lambda b, x: b.function("sigmoid", x),
}


@rule("Scaler")
def scaler(b: Builder, op: Operator) -> Node:
    return b.mul(b.sub(op[0], _learned(b, op, "offset", 0)), _learned(b, op, "scale", 1))


@rule("Normalizer")
def normalizer(b: Builder, op: Operator) -> Node:
    x, norm = b.cast(op[0], "float"), op.attribute("norm", "MAX")
    if norm == "L2":
        return unit_rows(b, x)
    if norm == "L1" and x.op == "softmax":
        return x
    return share_of(b, x, b.sum(algebra.absolute(b, x), -1) if norm == "L1" else b.max(x, -1))


@rule("Binarizer")
def binarizer(b: Builder, op: Operator) -> Node:
    return b.cast(b.less(_learned(b, op, "threshold", 0), op[0]), op[0].kind)


@rule("LinearRegressor")
def linear_regressor(b: Builder, op: Operator) -> Node:
    return _transformed(b, op, _scores(b, op))


@rule("LinearClassifier", note="Integer labels")
def linear_classifier(b: Builder, op: Operator) -> Outputs:
    labels = op.attribute("classlabels_ints", None)
    if labels is None:
        raise GraphError("its labels are strings; train it on integer labels")
    scores = _scores(b, op)
    if scores.shape[1] != len(labels):
        raise GraphError("it needs one row of coefficients for each label; export it so")
    _, label = arg_max(b, scores, b.constant(labels, public=False))
    return b.reshape(label, [-1]), _transformed(b, op, scores)


@rule("ArrayFeatureExtractor")
def array_feature_extractor(b: Builder, op: Operator) -> Node:
    rows = op[0] if len(op[0].shape) > 1 else b.reshape(op[0], [1, -1])
    return gathered(b, op, rows, b.reshape(op[1], [-1]), len(rows.shape) - 1)


@rule("OneHotEncoder", note="Integer categories")
def one_hot_encoder(b: Builder, op: Operator) -> Node:
    categories = op.attribute("cats_int64s", None)
    if categories is None or not op.attribute("zeros", 1):
        raise GraphError("it needs integer categories, and handle_unknown='ignore'")
    values = algebra.unsqueeze(b, steps.truncate(b, op[0]), -1)
    return b.cast(b.equal(values, b.constant(categories, public=False)), "float")


@rule("ZipMap", note="Gives the matrix of scores, with the labels in their order")
def zip_map(b: Builder, op: Operator) -> Node:
    return op[0]


def _learned(b: Builder, op: Operator, name: str, default: float) -> Node:
    """These operators hold their weights in attributes."""
    return b.constant(
        np.array(op.attribute(name, default), np.float32), public=False, sources=[name]
    )


def _scores(b: Builder, op: Operator) -> Node:
    rows = b.reshape(op[0], [-1, op[0].shape[-1]])
    weights = b.reshape(_learned(b, op, "coefficients", 0), [-1, rows.shape[1]])
    return b.add(b.matmul(rows, b.transpose(weights, [1, 0])), _learned(b, op, "intercepts", 0))


def _transformed(b: Builder, op: Operator, scores: Node) -> Node:
    name = op.attribute("post_transform", "NONE")
    if name not in _TRANSFORMS:
        raise GraphError(f"its post_transform {name} is not supported; use {list(_TRANSFORMS)}")
    return _TRANSFORMS[name](b, scores)
