"""Losses, for scoring a model on the client's secret labels."""

from __future__ import annotations

from obliq.converters import algebra
from obliq.converters.registry import Operator, Outputs, rule
from obliq.converters.rules.activations import log_softmax
from obliq.converters.rules.indexing import elements, gathered
from obliq.ir.builder import Builder
from obliq.ir.graph import Node


@rule("NegativeLogLikelihoodLoss")
def negative_log_likelihood(b: Builder, op: Operator) -> Node:
    return _loss(b, op, b.move_axis(op[0], 1, -1))


@rule("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(b: Builder, op: Operator) -> Outputs:
    log_shares = log_softmax(b, b.move_axis(op[0], 1, -1))
    return _loss(b, op, log_shares), b.move_axis(log_shares, -1, 1)


def _loss(b: Builder, op: Operator, log_shares: Node) -> Node:
    labels, ignored = op[1], op.attribute("ignore_index", None)
    counted = b.lift(True) if ignored is None else b.negate(b.equal(labels, ignored))
    classes = b.where(counted, labels, 0)
    chosen = elements(b, op, log_shares, algebra.unsqueeze(b, classes, -1), len(labels.shape))
    by_class = op.optional(2)
    weights = b.where(counted, gathered(b, op, by_class, classes, 0) if by_class else 1, 0)
    weights = b.broadcast(weights, labels.shape)
    losses = b.mul(b.mul(weights, b.reshape(chosen, labels.shape)), -1)
    reduction = op.attribute("reduction", "mean")
    if reduction == "none":
        return losses
    total, weight = (b.reshape(b.sum(b.reshape(x, [-1]), 0), ()) for x in (losses, weights))
    return total if reduction == "sum" else algebra.divide(b, total, weight)
