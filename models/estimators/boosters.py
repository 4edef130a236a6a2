"""Reads the trees of XGBoost and LightGBM from the JSON in which they describe themselves."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from obliq.errors import InputError, UnsupportedModelError
from obliq.ir.forest import Forest, cut_rows, cuts_around, just_above
from obliq.models.estimators.ensemble import Ensemble, Link, for_column, missing_within

_XGBOOST_LINKS: dict[Link, tuple[str, ...]] = {
    "sigmoid": ("binary:logistic", "reg:logistic"),
    "softmax": ("multi:softprob", "multi:softmax"),
    "exp": ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"),
    "identity": (
        *("reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror"),
        *("reg:quantileerror", "rank:pairwise", "rank:ndcg", "rank:map"),
    ),
}
_LIGHTGBM_LINKS: dict[Link, tuple[str, ...]] = {
    "sigmoid": ("binary", "cross_entropy", "multiclassova"),
    "softmax": ("multiclass",),
    "exp": ("poisson", "gamma", "tweedie"),
    "identity": (
        *("regression", "regression_l1", "huber", "fair", "quantile", "mape"),
        *("lambdarank", "rank_xendcg"),
    ),
}
# LightGBM takes a value up to this size for 0.
_ZERO = float(np.float32(1e-35))

# The categories of each column of the user's example that has pandas' category type.
Declared = Mapping[int, Sequence[Any]]


def library_of(model: Any) -> str | None:
    homes = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    return next((name for name in ("xgboost", "lightgbm") if name in homes), None)


def read_booster(model: Any, declared: Declared, is_sparse: bool) -> Ensemble | None:
    """`is_sparse` says that the model gets a sparse matrix."""
    if (library := library_of(model)) is None:
        return None
    found = (
        _xgboost(model, declared, is_sparse) if library == "xgboost" else _lightgbm(model, declared)
    )
    if not hasattr(model, "classes_"):
        return found
    is_multi_label = (library, found.link) == ("xgboost", "sigmoid") and found.forest.leaves.shape[
        1
    ] > 1
    if found.link not in ("sigmoid", "softmax") or is_multi_label:
        raise _refusal(model, "it predicts several labels for a row, or no probabilities")
    return replace(found, task="classification")


def _xgboost(model: Any, declared: Declared, is_sparse: bool) -> Ensemble:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    # Only the scikit-learn interface stops at the best round by itself.
    if booster is not model and (best := booster.attr("best_iteration")):
        booster = booster[: int(best) + 1]
    learner = json.loads(booster.save_raw("json"))["learner"]
    settings, trained = learner["learner_model_param"], learner["gradient_booster"]
    if trained["name"] == "gblinear":
        raise _refusal(model, "its booster is gblinear; use a linear model of scikit-learn")
    link = _link(model, learner["objective"]["name"], _XGBOOST_LINKS)
    if booster is model and learner["objective"]["name"] == "multi:softmax":
        raise _refusal(model, "its objective is multi:softmax; set it to multi:softprob")
    listed = trained.get("gbtree", trained)["model"]
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in listed["trees"]):
        raise _refusal(model, "its leaves are vectors; use multi_strategy='one_output_per_tree'")
    columns = max(int(settings["num_class"]), int(settings.get("num_target", 1)))
    weights = trained.get("weight_drop") or listed.get("weight_drop") or [1] * len(listed["trees"])
    trees = [
        for_column(_xgboost_tree(tree, weight), column, columns)
        for tree, column, weight in zip(listed["trees"], listed["tree_info"], weights, strict=True)
    ]
    start = np.array(json.loads(settings["base_score"]), np.float64)
    if link in ("sigmoid", "exp"):
        start = np.log(start / (1 - start) if link == "sigmoid" else start)
    forest = Forest.joined(trees).scaled(1, start)
    marker = getattr(model, "missing", None)
    # The entries that a sparse matrix leaves out are missing ones.
    for value in {
        *([0.0] * is_sparse),
        *([marker] if marker is not None and marker == marker else []),
    }:
        forest = missing_within(forest, float(np.float32(value)), just_above(np.float32(value)))
    encodings = listed.get("cats", {}).get("enc", [])
    stored = {i: _xgboost_categories(x, declared.get(i, ())) for i, x in enumerate(encodings)}
    kinds = learner.get("feature_types") or ()
    given = {i: own for i, own in declared.items() if list(kinds[i : i + 1]) == ["c"]}
    categories = {**given, **{feature: own for feature, own in stored.items() if own}}
    return Ensemble(forest, True, link, categories=categories)


def _xgboost_tree(tree: dict[str, Any], weight: float) -> Forest:
    # The file has the shortest decimals that stand for each float32.
    numbers = np.array(tree["split_conditions"], np.float32).astype(np.float64)
    cuts = [[number] for number in numbers]
    sets = zip(
        *(tree[f"categories_{part}"] for part in ("nodes", "segments", "sizes")), strict=True
    )
    for node, start, size in sets:
        cuts[node] = cuts_around(
            [(code, code + 1) for code in tree["categories"][start : start + size]]
        )
    return Forest.of_nodes(
        tree["split_indices"],
        cut_rows(cuts),
        np.logical_not(tree["default_left"]),
        tree["left_children"],
        tree["right_children"],
        numbers * weight,
    )


def _xgboost_categories(encoding: dict[str, Any], declared: Sequence[Any]) -> Sequence[Any]:
    if "offsets" not in encoding:
        return list(encoding["values"])
    text, offsets = bytes(value % 256 for value in encoding["values"]), encoding["offsets"]
    if text.isascii():
        return [text[start:end].decode() for start, end in pairwise(offsets)]
    # XGBoost counts characters where it stores bytes, so it cuts such names in the wrong places.
    if len(declared) + 1 == len(offsets) and "".join(map(str, declared)).encode().startswith(text):
        return declared
    raise InputError(
        "XGBoost does not keep categories whole that have letters beyond ASCII. Give an example "
        "DataFrame whose columns have the same category types as in training."
    )


def _lightgbm(model: Any, declared: Declared) -> Ensemble:
    booster = getattr(model, "booster_", model)
    described = booster.dump_model()
    objective, *options = described.get("objective", "custom").split()
    if "sqrt" in options or booster.params.get("linear_tree"):
        raise _refusal(model, "it was trained with reg_sqrt or linear_tree; train it without")
    link, columns = _link(model, objective, _LIGHTGBM_LINKS), described["num_tree_per_iteration"]
    trees = [
        for_column(_lightgbm_tree(tree["tree_structure"]), number % columns, columns)
        for number, tree in enumerate(described["tree_info"])
    ]
    slope = next((float(x.partition(":")[2]) for x in options if x.startswith("sigmoid:")), 1.0)
    rounds = len(trees) // columns if described["average_output"] else 1
    lists = described.get("pandas_categorical") or []
    features = sorted(declared or booster.params.get("categorical_column") or ())
    if lists and len(features) != len(lists):
        raise InputError(
            f"The model was trained on {len(lists)} columns of pandas' category type. Give an "
            "example DataFrame in which the same columns have that type."
        )
    categories = dict(zip(features, lists, strict=False))
    return Ensemble(Forest.joined(trees).scaled(slope / rounds), False, link, categories=categories)


def _lightgbm_tree(root: dict[str, Any]) -> Forest:
    nodes, rows, cuts = [root], [], []
    for node in nodes:
        if "leaf_value" in node:
            rows.append((0, False, -1, -1, node["leaf_value"], False))
            cuts.append(list[float]())
            continue
        children, kind = [node["left_child"], node["right_child"]], node["missing_type"]
        if node["decision_type"] == "==":
            # A value is cut to a whole number, so all above -1 count as 0. Listed ones go left.
            codes = map(int, node["threshold"].split("||"))
            cuts.append(cuts_around([(code or just_above(-1), code + 1) for code in codes]))
            children, missing_goes_right, kind = children[::-1], False, "NaN"
        else:
            threshold = node["threshold"]
            cuts.append([-_ZERO if threshold == -_ZERO else just_above(threshold)])
            missing_goes_right = threshold < 0 if kind == "None" else not node["default_left"]
        rows.append(
            (
                node["split_feature"],
                missing_goes_right,
                len(nodes),
                len(nodes) + 1,
                0,
                kind == "Zero",
            )
        )
        nodes += children
    features, missing, left, right, values, zero_is_missing = map(np.array, zip(*rows, strict=True))
    tree = Forest.of_nodes(features, cut_rows(cuts), missing, left, right, values)
    return missing_within(tree, -_ZERO, just_above(_ZERO), zero_is_missing[left >= 0])


def _link(model: Any, objective: str, links: dict[Link, tuple[str, ...]]) -> Link:
    for link, objectives in links.items():
        if objective in objectives:
            return link
    raise _refusal(model, f"its objective {objective} is not supported; train it with another")


def _refusal(model: Any, reason: str) -> UnsupportedModelError:
    return UnsupportedModelError(f"The {type(model).__name__} cannot be compiled: {reason}.")
