"""The operators of `ai.onnx.ml` for linear models, and for the steps of a pipeline."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from obliq.converters import algebra, steps
from obliq.converters.registry import Operator, Outputs, rule
from obliq.converters.rules.indexing import gathered
from obliq.converters.rules.normalization import share_of, unit_rows
from obliq.converters.selection import arg_max
from obliq.converters.strings import STRING
from obliq.converters.tables.tracing import UNKNOWN_CATEGORY
from obliq.ir.builder import Builder, GraphError
from obliq.ir.evaluate import Array
from obliq.ir.graph import Node

_TRANSFORMS: dict[str, Callable[[Builder, Node], Node]] = {
    "NONE": lambda b, x: x,
    "SOFTMAX": Builder.softmax,
    "LOGISTIC": lambda b, x: b.function("sigmoid", x),
}
# By the last word of an attribute's name: its type, and what a key that is not listed gives.
_LISTS = {"strings": (str, "_Unused"), "int64s": (np.int64, -1), "floats": (np.float32, 0.0)}


@rule("Scaler")
def scaler(b: Builder, op: Operator) -> Node:
    return b.mul(b.sub(op[0], learned(b, op, "offset", 0)), learned(b, op, "scale", 1))


@rule("Imputer")
def imputer(b: Builder, op: Operator) -> Node:
    if op[0].kind == "float":
        fills = learned(b, op, "imputed_value_floats")
        marker = learned(b, op, "replaced_value_float", 0)
    else:
        fills = b.constant(op.attribute("imputed_value_int64s"), public=False)
        marker = b.constant(op.attribute("replaced_value_int64", 0), public=False)
    is_nan = np.isnan(op.attribute("replaced_value_float", 0)) and op[0].kind == "float"
    return b.where(b.is_missing(op[0]) if is_nan else b.equal(op[0], marker), fills, op[0])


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
    return b.cast(b.less(learned(b, op, "threshold", 0), op[0]), op[0].kind)


@rule("LinearRegressor")
def linear_regressor(b: Builder, op: Operator) -> Node:
    return transformed(b, op.attribute("post_transform", "NONE"), _scores(b, op))


@rule("LinearClassifier")
def linear_classifier(b: Builder, op: Operator) -> Outputs:
    labels, scores = class_labels(b, op), _scores(b, op)
    if scores.shape[1:] != labels.shape:
        raise GraphError("it needs one row of coefficients for each label; export it so")
    _, label = arg_max(b, scores, labels)
    return b.reshape(label, [-1]), transformed(b, op.attribute("post_transform", "NONE"), scores)


@rule("ArrayFeatureExtractor")
def array_feature_extractor(b: Builder, op: Operator) -> Node:
    rows = op[0] if len(op[0].shape) > 1 else b.reshape(op[0], [1, -1])
    return gathered(b, op, rows, b.reshape(op[1], [-1]), len(rows.shape) - 1)


@rule("OneHotEncoder")
def one_hot_encoder(b: Builder, op: Operator) -> Node:
    categories, values = _listed(op, "cats"), steps.truncate(b, op[0])
    if not op.attribute("zeros", 1):
        is_unknown = b.recode(values, categories, np.zeros(len(categories), np.int64), 1)
        values = b.unless(is_unknown, values, UNKNOWN_CATEGORY)
    hits = b.equal(algebra.unsqueeze(b, values, -1), b.constant(categories, public=False))
    return b.cast(hits, "float")


@rule("LabelEncoder", note="From `ai.onnx.ml` opset 2 on")
def label_encoder(b: Builder, op: Operator) -> Node:
    keys, values = _listed(op, "keys"), _listed(op, "values")
    if op.attribute("default_tensor", None):
        default = _listed(op, "default").item()
    else:
        kind = "int64s" if values.dtype.kind == "i" else "floats"
        kind = "strings" if result_type(op, 0) == STRING else kind
        default = op.attribute(f"default_{kind[:-1]}", _LISTS[kind][1])
        default = op.strings.codes([default]).item() if kind == "strings" else default
    # A NaN is refused before it gets here, unless an imputer has replaced it.
    is_number = keys == keys
    return b.recode(op[0], keys[is_number], values[is_number], default)


@rule("ZipMap", note="Gives the matrix of scores, with the labels in their order")
def zip_map(b: Builder, op: Operator) -> Node:
    return op[0]


def result_type(op: Operator, index: int) -> int:
    """The element type of a result of these operators, where it is not the default of its kind."""
    names = {attribute.name for attribute in op.proto.attribute}
    if op.proto.op_type in ("ArrayFeatureExtractor", "Binarizer", "Imputer"):
        return op.types[0]
    if "values_tensor" in names:
        return int(op.attribute("values_tensor").data_type)
    has_strings = op.proto.op_type != "ZipMap" and names & {"classlabels_strings", "values_strings"}
    return STRING if has_strings and index == 0 else 0


def class_labels(b: Builder, op: Operator) -> Node:
    integers = op.attribute("classlabels_ints", None)
    return b.constant(integers or _listed(op, "classlabels"), public=False)


def learned(b: Builder, op: Operator, name: str, *default: Any) -> Node:
    """These operators hold their weights in attributes."""
    values = np.array(op.attribute(name, *default), np.float32)
    return b.constant(values, public=False, sources=[name])


def transformed(b: Builder, name: str, scores: Node) -> Node:
    if name not in _TRANSFORMS:
        raise GraphError(f"its post_transform {name} is not supported; use {list(_TRANSFORMS)}")
    return _TRANSFORMS[name](b, scores)


def _listed(op: Operator, prefix: str) -> Array:
    """Read the attribute that has this prefix, whatever its type. Strings become their codes."""
    if tensor := op.attribute(f"{prefix}_tensor", None):
        is_text = tensor.data_type == STRING
        return op.strings.tensor(tensor) if is_text else onnx.numpy_helper.to_array(tensor)
    for suffix, (dtype, _) in _LISTS.items():
        if values := op.attribute(f"{prefix}_{suffix}", None):
            return op.strings.codes(values) if dtype is str else np.array(values, dtype)
    raise GraphError(f"it lists no {prefix}; export it at a later opset")


def _scores(b: Builder, op: Operator) -> Node:
    rows = b.reshape(op[0], [-1, op[0].shape[-1]])
    weights = b.reshape(learned(b, op, "coefficients", 0), [-1, rows.shape[1]])
    return b.add(b.matmul(rows, b.transpose(weights, [1, 0])), learned(b, op, "intercepts", 0))
