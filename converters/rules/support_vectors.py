"""Support vector machines, and distances to the stored rows of nearest neighbours."""

from __future__ import annotations

from itertools import combinations

import numpy as np
from obliq.converters import algebra
from obliq.converters.registry import Operator, Outputs, rule
from obliq.converters.rules.classical import class_labels, learned, transformed
from obliq.converters.selection import arg_max
from obliq.ir.builder import Builder, GraphError, value_of
from obliq.ir.graph import Node


@rule("SVMRegressor")
def svm_regressor(b: Builder, op: Operator) -> Node:
    weights = b.reshape(learned(b, op, "coefficients"), [-1, 1])
    kernels = _kernels(b, op) if op.attribute("n_supports", 0) else _rows(b, op)
    score = b.add(b.matmul(kernels, weights), learned(b, op, "rho"))
    if op.attribute("one_class", 0):
        return b.where(b.less(0, score), 1.0, -1.0)
    return transformed(b, op.attribute("post_transform", "NONE"), score)


@rule("SVMClassifier", note="With support vectors")
def svm_classifier(b: Builder, op: Operator) -> Outputs:
    labels, counts = class_labels(b, op), op.attribute("vectors_per_class")
    pairs = list(combinations(range(len(counts)), 2))
    if op.attribute("post_transform", "NONE") != "NONE" or labels.shape != (len(counts),):
        raise GraphError("it needs support vectors for each class, and no post_transform")
    # Each pair's weights go into one secret matrix, so the classes' counts stay secret too.
    owners = np.repeat(np.arange(len(counts)), counts)
    coefficients = value_of(learned(b, op, "coefficients")).reshape(len(counts) - 1, -1)
    columns = [
        coefficients[j - 1] * (owners == i) + coefficients[i] * (owners == j) for i, j in pairs
    ]
    weights = b.constant(np.stack(columns, 1), public=False)
    scores = b.add(b.matmul(_kernels(b, op), weights), learned(b, op, "rho"))
    wins = b.cast(b.less(0, scores), "int")
    votes = _by_class(b, pairs, wins, b.sub(1, wins))
    label = b.reshape(arg_max(b, b.reshape(b.sum(votes, 2), votes.shape[:2]), labels)[1], [-1])
    if op.attribute("prob_a", None):
        margins = b.add(b.mul(scores, learned(b, op, "prob_a")), learned(b, op, "prob_b"))
        return label, _coupled(b, pairs, b.function("sigmoid", algebra.negative(b, margins)))
    return label, scores if len(pairs) > 1 else b.concat([algebra.negative(b, scores), scores], 1)


@rule("com.microsoft.CDist", note="Euclidean distances and their squares")
def distances(b: Builder, op: Operator) -> Node:
    metric = op.attribute("metric", "sqeuclidean")
    if metric not in ("euclidean", "sqeuclidean"):
        raise GraphError(f"its metric {metric} is not supported; use a Euclidean one")
    squares = algebra.squared_distances(b, op[0], op[1])
    return b.function("sqrt", squares) if metric == "euclidean" else squares


def _rows(b: Builder, op: Operator) -> Node:
    return b.cast(b.reshape(op[0], [-1, op[0].shape[-1]]), "float")


def _kernels(b: Builder, op: Operator) -> Node:
    rows, kind = _rows(b, op), op.attribute("kernel_type", "LINEAR")
    vectors = b.reshape(learned(b, op, "support_vectors"), [-1, rows.shape[1]])
    parameters = learned(b, op, "kernel_params", [0, 0, 0])
    gamma, offset, degree = algebra.chunks(b, parameters, 0, [1, 1, 1])
    if kind == "RBF":
        root = b.function("sqrt", gamma)
        squares = algebra.squared_distances(b, b.mul(rows, root), b.mul(vectors, root))
        return b.function("exp", algebra.negative(b, squares))
    products = b.matmul(rows, b.transpose(vectors, [1, 0]))
    if kind == "LINEAR":
        return products
    inner = b.add(b.mul(products, gamma), offset)
    if kind == "SIGMOID":
        return b.function("tanh", inner)
    return algebra.power(b, inner, op.fixed(degree, "exponent").item())


def _by_class(b: Builder, pairs: list[tuple[int, int]], firsts: Node, seconds: Node) -> Node:
    """Arrange what each class gets against each other one as [rows, class, other], or 0."""
    count = pairs[-1][1] + 1
    places = np.full((count, count), 2 * len(pairs))
    for number, (i, j) in enumerate(pairs):
        places[i, j], places[j, i] = number, len(pairs) + number
    both = algebra.pad(b, b.concat([firsts, seconds], 1), 1, 0, 1)
    return b.reshape(b.take(both, 1, places), [-1, count, count])


def _coupled(b: Builder, pairs: list[tuple[int, int]], shares: Node) -> Node:
    """Solve the second method of "Probability Estimates for Multi-class Classification by Pairwise
    Coupling" by elimination. libsvm approaches the same solution, and stops short of it."""
    if len(pairs) == 1:
        return b.concat([shares, b.sub(1, shares)], 1)
    count, others = pairs[-1][1] + 1, b.sub(1, shares)
    clashes = b.mul(shares, others)
    squares = b.sum(_by_class(b, pairs, b.mul(others, others), b.mul(shares, shares)), 2)
    # Adding 1 to each entry leaves the solution's direction, and keeps the pivots away from 0.
    matrix = b.sub(b.mul(squares, np.eye(count)), _by_class(b, pairs, clashes, clashes))
    system = algebra.pad(b, b.add(matrix, 1), 2, 0, 1, b.lift(1.0))
    for pivot in range(count):
        column = b.slice(system, 2, 0, 1)
        rest = b.slice(system, 2, 1, count - pivot)
        row = algebra.divide(b, b.slice(rest, 1, pivot, 1), b.slice(column, 1, pivot, 1))
        is_pivot = np.eye(count)[pivot].reshape(-1, 1)
        system = b.sub(rest, b.mul(b.sub(column, is_pivot), row))
    solution = b.reshape(system, [-1, count])
    return algebra.divide(b, solution, b.sum(solution, 1))
