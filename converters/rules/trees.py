"""Trees and their ensembles. See [tables](../guide/tables.md)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from obliq.converters.registry import Operator, Outputs, rule
from obliq.converters.rules.classical import class_labels, transformed
from obliq.converters.selection import arg_max
from obliq.ir.builder import Builder, GraphError
from obliq.ir.evaluate import Array
from obliq.ir.forest import Forest, cut_rows, cuts_around, just_above
from obliq.ir.graph import Node

# In the order in which `TreeEnsemble` numbers them.
_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
# Half of the votes, in leaves of float32, may add up to a little more than 0.5.
_ABOVE_A_TIE = 0.5 + 2.0**-23
_NOTE = "Sums and averages of trees"


@rule("TreeEnsembleRegressor", note=_NOTE)
def tree_regressor(b: Builder, op: Operator) -> Node:
    forest = _listed_forest(op, "target", op.attribute("n_targets"))
    forest = _aggregated(forest, op.attribute("aggregate_function", "SUM"))
    sums = _sums(b, op, forest.scaled(1, _floats(op, "base_values", [0])))
    return transformed(b, op.attribute("post_transform", "NONE"), sums)


@rule("TreeEnsembleClassifier", note=_NOTE)
def tree_classifier(b: Builder, op: Operator) -> Outputs:
    labels, transform = class_labels(b, op), op.attribute("post_transform", "NONE")
    base = _floats(op, "base_values", [0])
    if labels.shape != (2,) or len(set(op.attribute("class_ids"))) > 1:
        sums = _sums(b, op, _listed_forest(op, "class", labels.shape[0]).scaled(1, base))
        return b.reshape(arg_max(b, sums, labels)[1], [-1]), transformed(b, transform, sums)
    # One score stands for both classes. It is a probability if no leaf is negative.
    forest = _listed_forest(op, "class", 1)
    score = _sums(b, op, forest.scaled(1, base[-1]))
    is_share = transform == "NONE" and (forest.leaves >= 0).all()
    first, second = (b.slice(labels, 0, place, 1) for place in (0, 1))
    label = b.reshape(b.where(b.less(_ABOVE_A_TIE * is_share, score), second, first), [-1])
    if transform not in ("NONE", "LOGISTIC"):
        raise GraphError(f"its post_transform {transform} needs a score for each class")
    score = transformed(b, transform, score)
    other = b.sub(float(is_share or transform == "LOGISTIC"), score)
    return label, b.concat([other, score], 1)


@rule("TreeEnsemble", note=_NOTE)
def tree_ensemble(b: Builder, op: Operator) -> Node:
    modes = [_MODES[mode] for mode in _array(op.attribute("nodes_modes"))]
    values: list[Any] = [[value] for value in _array(op.attribute("nodes_splits")).tolist()]
    if "MEMBER" in modes:
        members = _array(op.attribute("membership_values"))
        sets = (x[~np.isnan(x)] for x in np.split(members, np.flatnonzero(np.isnan(members))))
        values = [
            next(sets) if mode == "MEMBER" else own for mode, own in zip(modes, values, strict=True)
        ]
    targets = op.attribute("leaf_targetids")
    leaves = np.zeros((len(modes) + len(targets), op.attribute("n_targets")))
    leaves[len(modes) + np.arange(len(targets)), targets] = _array(op.attribute("leaf_weights"))
    # The leaves follow the splits in one list of nodes.
    true, false = (
        np.add(
            op.attribute(f"nodes_{side}nodeids"),
            np.multiply(op.attribute(f"nodes_{side}leafs"), len(modes)),
        )
        for side in ("true", "false")
    )
    forest = _forest(op, modes, values, true, false, leaves, op.attribute("tree_roots"))
    forest = _aggregated(forest, _AGGREGATES[op.attribute("aggregate_function", 1)])
    return transformed(b, _TRANSFORMS[op.attribute("post_transform", 0)], _sums(b, op, forest))


def _sums(b: Builder, op: Operator, forest: Forest) -> Node:
    rows = b.reshape(op[0], [-1, op[0].shape[-1]])
    return b.trees(rows, forest, float32=op.types[0] != onnx.TensorProto.DOUBLE)


def _aggregated(forest: Forest, function: str) -> Forest:
    if function not in ("SUM", "AVERAGE"):
        raise GraphError(f"its aggregate_function {function} is not supported; use SUM or AVERAGE")
    return forest.scaled(1 / len(forest.roots) if function == "AVERAGE" else 1)


def _listed_forest(op: Operator, kind: str, width: int) -> Forest:
    """Read the older operators, which name a node by its tree and its id in that tree."""
    trees = op.attribute("nodes_treeids")
    places = {
        key: i for i, key in enumerate(zip(trees, op.attribute("nodes_nodeids"), strict=True))
    }
    modes = [mode.removeprefix("BRANCH_") for mode in op.attribute("nodes_modes")]

    def children(side: str) -> Array:
        nodes = zip(trees, op.attribute(f"nodes_{side}nodeids"), modes, strict=True)
        return np.array([-1 if mode == "LEAF" else places[tree, i] for tree, i, mode in nodes])

    leaves = np.zeros((len(modes), width))
    keys = zip(op.attribute(f"{kind}_treeids"), op.attribute(f"{kind}_nodeids"), strict=True)
    columns = op.attribute(f"{kind}_ids") if width > 1 else 0
    np.add.at(leaves, ([places[key] for key in keys], columns), _floats(op, f"{kind}_weights"))
    values = [[value] for value in _floats(op, "nodes_values").tolist()]
    roots = np.sort(np.unique(trees, return_index=True)[1]).tolist()
    return _forest(op, modes, values, children("true"), children("false"), leaves, roots)


def _forest(
    op: Operator,
    modes: list[str],
    values: list[Any],
    true: Array,
    false: Array,
    leaves: Array,
    roots: Sequence[int],
) -> Forest:
    """`leaves` has a row for each node. Nodes past the end of the other lists are leaves."""
    features = op.attribute("nodes_featureids")
    missing = op.attribute("nodes_missing_value_tracks_true", [0] * len(modes))
    # Each node's feature, whether a missing value goes right, and its left and right child.
    nodes, cuts = np.full((len(leaves), 4), -1), [list[float]() for _ in leaves]
    for node, mode in enumerate(modes):
        if mode == "LEAF":
            continue
        own, otherwise, missing_is_true = list(values[node]), false[node], missing[node]
        # A set of categories is exported as a chain of tests that share their true child.
        while (
            mode == "EQ" and len(own) <= len(modes) and modes[otherwise : otherwise + 1] == ["EQ"]
        ):
            if (features[otherwise], true[otherwise]) != (features[node], true[node]):
                break
            own, missing_is_true = own + values[otherwise], missing_is_true or missing[otherwise]
            otherwise = false[otherwise]
        if mode in ("EQ", "NEQ", "MEMBER"):
            cuts[node] = cuts_around([(value, just_above(value)) for value in set(own)])
        elif mode in _MODES:
            cuts[node] = own if mode in ("LT", "GTE") else [just_above(own[0])]
        else:
            raise GraphError(f"the mode {mode} of a node is unknown; export the model again")
        is_right = mode not in ("LEQ", "LT", "NEQ")
        sides = (otherwise, true[node]) if is_right else (true[node], otherwise)
        nodes[node] = features[node], bool(missing_is_true or mode == "NEQ") == is_right, *sides
    if (nodes[: len(modes)][np.array(modes) != "LEAF"] < 0).any():
        raise GraphError("a node's feature or child is negative; export the model again")
    read, missing_goes_right, left, right = nodes.T
    return Forest.of_nodes(read, cut_rows(cuts), missing_goes_right, left, right, leaves, roots)


def _floats(op: Operator, name: str, *default: Any) -> Array:
    stored = op.attribute(f"{name}_as_tensor", None)
    return _array(op.attribute(name, *default) if stored is None else stored).astype(np.float64)


def _array(stored: Any) -> Array:
    is_tensor = isinstance(stored, onnx.TensorProto)
    return np.asarray(onnx.numpy_helper.to_array(stored) if is_tensor else stored).reshape(-1)
