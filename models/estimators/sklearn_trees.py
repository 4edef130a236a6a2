"""Reads the trees of scikit-learn."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from obliq.ir.evaluate import Array
from obliq.ir.forest import Forest, cut_rows, cuts_around, just_above
from obliq.models.estimators.ensemble import Ensemble, Link, for_column
from sklearn import dummy, ensemble, tree
from sklearn.base import is_classifier

_AVERAGED = (
    tree.BaseDecisionTree,
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
_BAGGED = ensemble.BaggingClassifier, ensemble.BaggingRegressor
_BOOSTED = ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor
_BINNED = ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor


def read_sklearn(model: Any) -> Ensemble | None:
    """None for any other model, and for the rare forms that its exporter has to convert."""
    if isinstance(model, ensemble.IsolationForest):
        return _isolation(model)
    if isinstance(model, _AVERAGED) and not (is_classifier(model) and model.n_outputs_ > 1):
        found = _averaged(model)
    elif isinstance(model, _BAGGED) and isinstance(model.estimator_, tree.BaseDecisionTree):
        found = _bagged(model)
    elif isinstance(model, _BOOSTED) and _starts_from_a_constant(model):
        found = _boosted(model)
    elif isinstance(model, _BINNED):
        found = _binned(model)
    else:
        return None
    return replace(found, task="classification") if is_classifier(model) else found


def _tree(estimator: Any, values: Array) -> Forest:
    nodes = estimator.tree_
    return Forest.of_nodes(
        nodes.feature,
        just_above(nodes.threshold),
        nodes.missing_go_to_left == 0,
        nodes.children_left,
        nodes.children_right,
        values,
    )


def _averaged(model: Any) -> Ensemble:
    def values(own: Array) -> Array:
        return own / own.sum(-1, keepdims=True) if is_classifier(model) else own

    trees = [_tree(x, values(x.tree_.value)) for x in getattr(model, "estimators_", [model])]
    return Ensemble(Forest.joined(trees).scaled(1 / len(trees)), float32=True)


def _bagged(model: Any) -> Ensemble:
    """Each tree has seen only some of the features, and perhaps only some of the classes."""
    trees = []
    for estimator, features in zip(model.estimators_, model.estimators_features_, strict=True):
        own = _averaged(estimator).forest
        if is_classifier(model):
            own = replace(own, leaves=own.leaves @ np.eye(model.n_classes_)[estimator.classes_])
        trees.append(replace(own, features=features[own.features]))
    return Ensemble(Forest.joined(trees).scaled(1 / len(trees)), float32=True)


def _starts_from_a_constant(model: Any) -> bool:
    is_random = getattr(model.init_, "strategy", "") in ("stratified", "uniform")
    return (
        isinstance(model.init_, str | dummy.DummyClassifier | dummy.DummyRegressor)
        and not is_random
    )


def _boosted(model: Any) -> Ensemble:
    columns = model.estimators_.shape[1]
    trees = [
        for_column(_tree(x, x.tree_.value), column, columns)
        for (_, column), x in np.ndenumerate(model.estimators_)
    ]
    start = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0]
    forest = Forest.joined(trees).scaled(model.learning_rate, start)
    return Ensemble(
        forest.scaled(2 if model.loss == "exponential" else 1), True, _link(model, columns)
    )


def _binned(model: Any) -> Ensemble:
    columns = model.n_trees_per_iteration_
    is_categorical = np.zeros(model.n_features_in_, bool) | (
        model.is_categorical_ is not None and model.is_categorical_
    )
    # The model puts its categorical features first.
    order = np.argsort(~is_categorical, kind="stable")
    trees = [
        for_column(_binned_tree(predictor, order), column, columns)
        for predictors in model._predictors
        for column, predictor in enumerate(predictors)
    ]
    lists = (
        model._preprocessor.named_transformers_["encoder"].categories_
        if is_categorical.any()
        else []
    )
    forest = Forest.joined(trees).scaled(1, model._baseline_prediction[0])
    categories = dict(zip(order.tolist(), lists, strict=False))
    return Ensemble(forest, False, _link(model, columns), categories=categories)


def _binned_tree(predictor: Any, order: Array) -> Forest:
    nodes = predictor.nodes
    is_set = nodes["is_categorical"] != 0
    cuts = [[cut] for cut in just_above(nodes["num_threshold"])]
    for node in np.flatnonzero(is_set):
        words = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]]
        codes = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))
        cuts[node] = cuts_around([(code, code + 1) for code in codes.tolist()])
    # The codes between a pair of cuts go right, so such a split has its children swapped.
    left, right = (nodes[side].astype(np.int64) for side in ("left", "right"))
    return Forest.of_nodes(
        order[nodes["feature_idx"]],
        cut_rows(cuts),
        (nodes["missing_go_to_left"] == 0) ^ is_set,
        np.where(nodes["is_leaf"], -1, np.where(is_set, right, left)),
        np.where(is_set, left, right),
        nodes["value"],
    )


def _link(model: Any, columns: int) -> Link:
    if is_classifier(model):
        return "softmax" if columns > 1 else "sigmoid"
    return "exp" if model.loss in ("poisson", "gamma") else "identity"


def _isolation(model: Any) -> Ensemble:
    """A row's score is -2 to the power of minus its mean depth, over that of a random tree."""
    trees = []
    for estimator, features in zip(model.estimators_, model.estimators_features_, strict=True):
        nodes = estimator.tree_
        own = _tree(estimator, nodes.compute_node_depths() - 1 + _mean_depth(nodes.n_node_samples))
        is_subset = len(features) < model.n_features_in_
        trees.append(replace(own, features=features[own.features]) if is_subset else own)
    usual = len(trees) * float(_mean_depth(np.array(model.max_samples_))) or 1.0
    forest = Forest.joined(trees).scaled(-np.log(2) / usual)
    return Ensemble(forest, True, "exp", "outliers", offset=float(model.offset_))


def _mean_depth(samples: Array) -> Array:
    """Of a leaf in a random tree over so many samples."""
    harmonic = np.log(np.maximum(samples - 1, 1)) + np.euler_gamma
    return np.where(samples > 2, 2 * harmonic - 2 * (samples - 1) / samples, samples - 1)
