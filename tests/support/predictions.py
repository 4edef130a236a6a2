"""Compares what `predict` returns with what a pipeline of transformers does."""

import pytest


def assert_same_scores(found, expected, error=0.01):
    """Labels whose scores nearly tie may change places."""
    scores = [answer["score"] for answer in found]
    assert scores == sorted(scores, reverse=True)
    assert {x["label"]: x["score"] for x in found} == pytest.approx(
        {x["label"]: x["score"] for x in expected}, abs=error
    )


def assert_same_entities(found, expected, error=0.01):
    assert found == [x | {"score": pytest.approx(float(x["score"]), abs=error)} for x in expected]
