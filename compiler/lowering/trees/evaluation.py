"""Evaluates every test of a padded forest, marks the leaves that are reached, and sums them.

The features that the tests read, their cuts, the paths and the leaves are all weights. No width
depends on them, but for the power of two that bounds the sum.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from obliq.compiler.calibration import exponent_above
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import MAX_MATRIX_RING, TooWideError, Wire
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import Fixed
from obliq.compiler.lowering.linear import layout
from obliq.compiler.lowering.linear.dense import exact_product
from obliq.compiler.lowering.linear.operands import SPARE_PRODUCT_BITS, result_bits
from obliq.compiler.lowering.nonlinear import comparisons
from obliq.compiler.lowering.nonlinear.comparisons import shared_bit
from obliq.compiler.lowering.trees.padding import NO_FEATURE, Padded, padded, require_size
from obliq.ir.forest import Forest
from obliq.plan import instructions as ops
from obliq.plan.ordering import MISSING_WORD, WORD_BITS, missing_key, to_words

# The sum keeps this many bits more than the precision, so that only a tie can change a label.
_EXTRA_LEAF_BITS = 22
# For more columns, one matrix product costs less than a selection of each leaf's row.
_MOST_SELECTED_COLUMNS = 2

_layouts: WeakKeyDictionary[Forest, Padded] = WeakKeyDictionary()


def evaluate_forest(context: Context, forest: Forest, words: Sequence[Fixed]) -> Fixed:
    """`words` are the features' high words, and their low ones if the cuts have 64 bits."""
    if words[0].bounds.magnitude > MISSING_WORD:
        raise TooWideError("a whole number that a tree reads may have more than 31 bits")
    if forest not in _layouts:
        _layouts[forest] = padded(forest)
    trees = _layouts[forest]
    tests = _tests(context, trees, words)
    if trees.paths is None:
        reached = _reached_by_levels(context, tests)
    else:
        reached = _reached_by_counts(context, tests, trees.paths, trees.count_bits)
    return _sum_of_leaves(context, reached, trees, exponent_above(forest.reach or 1.0))


def _tests(context: Context, trees: Padded, words: Sequence[Fixed]) -> Fixed:
    """Return the bits of [rows, blocks, tests] that say whether a feature has reached its cut."""
    assembler, (rows, width) = context.assembler, words[0].shape
    features, bits = trees.features.reshape(-1), WORD_BITS * len(words)
    require_size(width, len(features))
    picks = np.zeros((1, width, len(features)), np.int16)
    real = np.flatnonzero(features != NO_FEATURE)
    picks[0, features[real], real] = 1
    cuts = to_words(trees.cuts.reshape(-1).clip(-missing_key(bits), missing_key(bits) + 1), bits)
    # A low word that is below its cut borrows from the high one.
    is_below = None
    for word, cut in zip(words[::-1], cuts[::-1], strict=True):
        picked = exact_product(
            context, layout.reshape(word, (1, rows, width)), picks, WORD_BITS + 2
        )
        gap = assembler.subtract(picked, _for_each_row(context, cut, rows))
        if is_below is not None:
            gap = assembler.subtract(gap, comparisons.as_number(context, is_below).wire)
        sign = comparisons.sign_of(context, gap, WORD_BITS + 1)
        is_below = shared_bit(sign, (rows, *trees.features.shape))
    assert is_below is not None
    return comparisons.negation(context, is_below)


def _reached_by_levels(context: Context, tests: Fixed) -> Fixed:
    """A right child is reached if its parent is and the test holds, and else the left one is."""
    right = layout.part(context, tests, 2, 0, 1)
    reached = layout.concat(context, [comparisons.negation(context, right), right], 2)
    while (count := reached.shape[2]) <= tests.shape[2]:
        level = layout.part(context, tests, 2, count - 1, 2 * count - 1)
        right = shared_bit(context.assembler.select(level.wire, reached.wire), level.shape)
        left = shared_bit(context.assembler.subtract(reached.wire, right.wire), level.shape)
        reached = layout.concat(context, [left, right], 2)
    return reached


def _reached_by_counts(
    context: Context, tests: Fixed, paths: NDArray[np.int16], count_bits: int
) -> Fixed:
    by_block = comparisons.as_number(context, layout.transpose(context, tests, [1, 0, 2]))
    wrong_turns = exact_product(context, by_block, paths, count_bits + 2)
    reached = context.assembler.reading(ops.IsZero(count_bits), wrong_turns, wrong_turns.size)
    return layout.transpose(context, shared_bit(reached, by_block.shape), [1, 0, 2])


def _sum_of_leaves(context: Context, reached: Fixed, trees: Padded, exponent: int) -> Fixed:
    """The sum is at most 2**exponent."""
    rows, columns = reached.shape[0], trees.leaves.shape[-1]
    fraction = context.precision + _EXTRA_LEAF_BITS - exponent
    leaves = np.rint(np.ldexp(trees.leaves, fraction)).astype(np.int64).reshape(1, -1, columns)
    count = leaves.shape[1]
    # Each leaf was rounded by up to half a step.
    reach = 2.0**exponent + count * 2.0 ** (-fraction - 1)
    bounds = Bounds.between(-reach, reach, (rows, columns))
    if columns <= _MOST_SELECTED_COLUMNS:
        chosen = context.assembler.select(reached.wire, _for_each_row(context, leaves, rows))
        wire = context.assembler.total(chosen, count, columns)
    else:
        marks = layout.reshape(comparisons.as_number(context, reached), (1, rows, count))
        wire = exact_product(context, marks, leaves, result_bits(bounds, fraction))
    total = Fixed(wire, (rows, columns), fraction, bounds)
    return formats.widenable(context, total, SPARE_PRODUCT_BITS, MAX_MATRIX_RING)


def _for_each_row(context: Context, integers: NDArray[Any], rows: int) -> Wire:
    return context.assembler.view(context.assembler.weight(integers), [rows, integers.size], [0, 1])
