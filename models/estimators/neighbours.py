"""Nearest neighbours. The exporter's graph would divide by the distance 0 of a stored row."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.converters import algebra
from obliq.converters.selection import arg_max, top_k
from obliq.ir.builder import Builder
from obliq.ir.graph import Node
from sklearn.base import is_classifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

# As a share of the stored rows' spread. A neighbour this near outweighs all others.
_NEAREST = 2.0**-14


def is_nearest_neighbours(model: Any) -> bool:
    return (
        type(model) in (KNeighborsClassifier, KNeighborsRegressor)
        and model.effective_metric_ in ("euclidean", "manhattan")
        and model.effective_metric_params_.get("w") is None
        and model.weights in (None, "uniform", "distance")
    )


def has_tied_neighbours(model: Any, rows: Any) -> NDArray[np.bool_]:
    """Whether the last neighbour is no nearer than the next stored row."""
    count = model.n_neighbors
    distances = model.kneighbors(rows, min(count + 1, model.n_samples_fit_))[0]
    return np.asarray(
        np.isclose(distances[:, count - 1 : count], distances[:, count:], 1e-6).any(1)
    )


def neighbours_outputs(b: Builder, model: Any, x: Node) -> list[Node]:
    """Return a regressor's values, or a classifier's number of its class and its probabilities."""
    rows = np.asarray(model._fit_X.toarray() if hasattr(model._fit_X, "toarray") else model._fit_X)
    stored, is_euclidean = (
        b.constant(rows.astype(float), public=False),
        model.effective_metric_ == "euclidean",
    )
    if is_euclidean:
        distances = algebra.squared_distances(b, x, stored)
    else:
        distances = b.reshape(_lengths(b, x, stored, is_euclidean), [-1, len(rows)])
    _, nearest = top_k(b, algebra.negative(b, distances), model.n_neighbors)
    targets = model._y.reshape(len(rows), -1).astype(float)
    if is_classifier(model):
        targets = np.eye(len(model.classes_), dtype=np.int64)[model._y]
    votes, total = (
        b.gather(b.constant(targets, public=False), nearest),
        b.lift(float(model.n_neighbors)),
    )
    if model.weights == "distance":
        # Measured anew from the differences, a distance of 0 is not lost in rounding.
        lengths = _lengths(b, x, b.gather(stored, nearest), is_euclidean)
        floor = b.constant(_NEAREST * (np.linalg.norm(rows.std(0)) or 1.0), public=False)
        lengths = algebra.maximum(b, lengths, floor)
        weights = algebra.divide(b, b.slice(lengths, 1, 0, 1), lengths)
        votes, total = b.mul(votes, weights), b.reshape(b.sum(weights, 1), [-1, 1])
    sums = b.reshape(b.sum(votes, 1), [x.shape[0], -1])
    means = algebra.divide(b, sums, total)
    return [arg_max(b, sums)[1], means] if is_classifier(model) else [means]


def _lengths(b: Builder, x: Node, others: Node, is_euclidean: bool) -> Node:
    gaps = b.sub(algebra.unsqueeze(b, x, 1), others)
    if is_euclidean:
        return b.function("sqrt", b.sum(b.mul(gaps, gaps), 2))
    return b.sum(algebra.absolute(b, gaps), 2)
