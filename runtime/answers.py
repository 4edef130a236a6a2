"""A model's outputs to the answers of transformers' pipelines. All of this is the client's work."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from obliq.errors import AccuracyWarning, InputError
from obliq.runtime.task import Problem
from obliq.runtime.text import Vocabulary

if TYPE_CHECKING:
    from tokenizers import Encoding

Answer = dict[str, Any]

# The defaults of the question-answering pipeline, which transformers had until 4.57.
_LONGEST_ANSWER = 15
_SPANS_CONSIDERED = 12
_OUTSIDE = "O"


def ranked_labels(
    row: NDArray[Any], labels: Sequence[str], problem: Problem, count: int | None = None
) -> list[Answer]:
    """`row` holds logits, or under `labels_only` the best label's number."""
    if not row.ndim:
        return [{"label": _label(labels, int(row)), "score": None}]
    if problem == "unrecorded":
        warnings.warn(
            "This bundle is too old to say whether its model picks one label, several or a number, "
            "so its scores are those of the first kind. For another, convert the model again.",
            AccuracyWarning,
            stacklevel=5,
        )
    scores = row.astype(np.float64)
    order = np.argsort(-scores, kind="stable")[:count]
    if problem != "regression":
        is_choice = problem != "multi_label" and len(row) > 1
        scores = _softmax(scores) if is_choice else np.exp(-np.logaddexp(0, -scores))
    return [{"label": _label(labels, int(i)), "score": float(scores[i])} for i in order]


def entities(
    rows: NDArray[Any], text: str, encoding: Encoding, vocabulary: Vocabulary
) -> list[Answer]:
    """Join neighbours of one type unless the later begins an entity: the "simple" strategy.

    `rows` holds each token's logits, or under `labels_only` its label's number.
    """
    has_scores = rows.ndim > 1
    numbers = rows.argmax(-1) if has_scores else rows
    names = [_label(vocabulary.labels, int(number)) for number in numbers]
    groups: list[list[int]] = []
    for token in np.flatnonzero(np.equal(encoding.special_tokens_mask, 0)).tolist():
        joins = groups and _type(names[token]) == _type(names[groups[-1][-1]])
        if joins and not names[token].startswith("B-"):
            groups[-1].append(token)
        else:
            groups.append([token])
    ids, offsets = encoding.ids, encoding.offsets
    return [
        {
            "entity_group": kind,
            "score": float(_softmax(rows[group]).max(-1).mean()) if has_scores else None,
            "word": vocabulary.spelled([(ids[i], text[slice(*offsets[i])]) for i in group]),
            "start": offsets[group[0]][0],
            "end": offsets[group[-1]][1],
        }
        for group in groups
        if (kind := names[group[0]].split("-", 1)[-1]) != _OUTSIDE
    ]


def context_tokens(encoding: Encoding) -> list[int]:
    tokens = [token for token, text in enumerate(encoding.sequence_ids) if text == 1]
    if not tokens:
        raise InputError(
            "This model answers a question from a context, and none was given. Give the question "
            "first, and the context as text_pair (--text-pair)."
        )
    return tokens


def best_span(starts: NDArray[Any], ends: NDArray[Any], context: str, encoding: Encoding) -> Answer:
    """Spans grow to whole words, and those that then read alike add up their chances."""
    tokens = context_tokens(encoding)
    # The marker at the start stands for "no answer". It takes its share, but is never chosen.
    rivals = tokens + [0] * encoding.special_tokens_mask[0]
    first, last = (_softmax(logits[rivals]) for logits in (starts, ends))
    spans = [
        (float(first[i] * last[j]), tokens[i], tokens[j])
        for i in range(len(tokens))
        for j in range(i, min(i + _LONGEST_ANSWER, len(tokens)))
    ]
    answers: dict[str, Answer] = {}
    for score, left, right in sorted(spans, key=lambda span: -span[0])[:_SPANS_CONSIDERED]:
        start, end = _word_around(encoding, left)[0], _word_around(encoding, right)[1]
        found = {"answer": context[start:end], "score": 0.0, "start": start, "end": end}
        answers.setdefault(context[start:end].lower(), found)["score"] += score
    return max(answers.values(), key=lambda answer: answer["score"])


def _word_around(encoding: Encoding, token: int) -> tuple[int, int]:
    word = encoding.token_to_word(token)
    characters = None if word is None else encoding.word_to_chars(word, 1)
    start, end = characters or encoding.offsets[token]
    return start, end


def _softmax(logits: NDArray[Any]) -> NDArray[np.float64]:
    powers = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def _label(labels: Sequence[str], number: int) -> str:
    """A configuration leaves out the names that transformers makes up."""
    return labels[number] if 0 <= number < len(labels) else f"LABEL_{number}"


def _type(label: str) -> str:
    return label[2:] if label.startswith(("B-", "I-")) else label
