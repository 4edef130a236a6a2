"""Linear classifiers whose exported graphs take the label from clipped or rescaled scores."""

from __future__ import annotations

from typing import Any

import numpy as np
from obliq.converters import algebra
from obliq.converters.selection import arg_max
from obliq.ir.builder import Builder
from obliq.ir.graph import Node
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC, NuSVC


def is_one_against_the_rest(model: Any) -> bool:
    if type(model) is OneVsRestClassifier and not model.multilabel_:
        return all(type(x) in (LogisticRegression, SGDClassifier) for x in model.estimators_)
    return type(model) is SGDClassifier


def reason_against_export(model: Any) -> str | None:
    """Why the exported graph of a model would give other labels."""
    inner = getattr(model, "estimators_", [])
    if isinstance(model, SVC | NuSVC) and model.break_ties and len(model.classes_) > 2:
        return "it breaks ties by confidence; set break_ties=False"
    if isinstance(model, OneVsRestClassifier):
        scores = ("decision_function", "predict_proba")
        if model.multilabel_:
            return "it predicts several labels for a row; compile one classifier for each"
        if any(
            isinstance(x, SVC | NuSVC) and all(hasattr(x, name) for name in scores) for x in inner
        ):
            return "its labels do not follow its probabilities; set probability=False"
    return None


def linear_outputs(b: Builder, model: Any, x: Node) -> list[Node]:
    """Return the number of the class, and the probabilities where the model has them."""
    parts = getattr(model, "estimators_", [model])
    rows = [own.coef_.toarray() if hasattr(own.coef_, "toarray") else own.coef_ for own in parts]
    biases = b.constant(np.concatenate([own.intercept_ for own in parts]), public=False)
    scores = b.add(b.matmul(x, b.constant(np.concatenate(rows).T, public=False)), biases)
    is_binary = scores.shape[1] == 1
    label = b.cast(b.less(0, scores), "int") if is_binary else arg_max(b, scores)[1]
    if not hasattr(model, "predict_proba"):
        return [label]
    is_logistic = getattr(parts[0], "loss", "log_loss") == "log_loss"
    if is_logistic and not is_binary:
        # All sigmoids may be tiny, so their shares come from their logarithms.
        logarithms = algebra.negative(b, b.function("softplus", algebra.negative(b, scores)))
        return [label, b.softmax(logarithms)]
    if is_logistic:
        shares = b.function("sigmoid", scores)
    else:
        shares = b.mul(b.add(algebra.clip(b, scores, -1.0, 1.0), 1), 0.5)
    if is_binary:
        return [label, b.concat([b.sub(1, shares), shares], 1)]
    # Where every score is below -1, the classes count alike.
    shares = b.where(b.less(-1, b.max(scores, 1)), shares, 1.0)
    return [label, algebra.divide(b, shares, b.sum(shares, 1))]
