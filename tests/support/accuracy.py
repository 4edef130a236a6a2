"""Compiling with the warnings in hand, and judging a result column by column."""

import warnings

import numpy as np
import obliq


def compile_and_listen(*args, **options):
    """The program, and the messages of its AccuracyWarnings."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        program = obliq.compile(*args, **options)
    return program, [str(x.message) for x in heard if x.category is obliq.AccuracyWarning]


def compile_quietly(*args, **options):
    program, messages = compile_and_listen(*args, **options)
    assert not messages
    return program


def column_error(found, expected, like=None):
    """The largest error as a share of its column's size, in `expected` or else in `like`."""
    expected = np.asarray(expected, float)
    sizes = (
        np.abs(expected if like is None else like)
        .reshape(-1, expected.shape[-1])
        .max(0)
        .astype(float)
    )
    return float((np.abs(found - expected) / np.maximum(sizes + 1e-300, np.abs(expected))).max())
