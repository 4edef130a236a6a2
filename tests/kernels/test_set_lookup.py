"""The `set_lookup` instruction: its results, and what each party receives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from obliq import _kernels
from obliq._kernels import sets

from .sketch import Sketch, draw
from .test_privacy import assert_uniform, recurring_pieces

RNG = np.random.default_rng(0)
KEYS, STRANGERS = (draw(RNG, 16, (count, 8)).astype(np.int16) for count in (3000, 16))
ROWS = RNG.integers(0, 2**12, (3000, 3), np.int16)


def table_of(layout, keys, rows):
    table = np.zeros(layout.size, np.int16)
    layout.encode(keys, rows, None, table, lambda _: None)
    return table


def bare(keys, rows, strings, groups=2, ways=2, cells=20, planes=1, tags=5):
    """Gives the sketch and the instruction's outputs."""
    s, columns, candidates = Sketch(), rows.shape[1], ways * planes * sets.SLOTS
    sizes = {"capacity": 3000, "groups": groups, "ways": ways, "cells": cells, "columns": columns}
    table = s.weight(table_of(sets.Layout(*sizes.values()), keys, rows))
    outputs = [(tags * candidates, 15), (len(strings), 16)]
    outputs += [(candidates * columns, 13)] if columns else []
    hashes = s.value(strings, 16, "client")
    return s, s.emit(
        "set_lookup", [hashes], *outputs, planes=planes, tags=tags, table=table, **sizes
    )


def look_up(evaluate, keys, rows, strings, ways=2, tags=5, **sizes):
    """Whether each string is a key, and its row."""
    s, outputs = bare(keys, rows, strings, ways=ways, tags=tags, **sizes)
    differences, buckets, *found = evaluate(s.reveal(*outputs))
    matches = (differences.reshape(tags, ways, -1) == 0).all(0)
    assert matches.sum() == matches[:, np.unique(buckets)].sum()
    found = found[0].reshape(*matches.shape, -1) if found else matches[..., None][..., :0]
    return matches.sum(0)[buckets], (found * matches[..., None]).sum(0)[buckets]


@pytest.mark.parametrize("entry", [0, 2**12 - 1])
def test_repeated_strings_and_outermost_entries(evaluate, entry):
    strings = [KEYS[0], KEYS[-1], STRANGERS[0], KEYS[0], STRANGERS[0]]
    matches, rows = look_up(evaluate, KEYS, np.full_like(ROWS, entry), strings)
    assert matches.tolist() == [1, 1, 0, 1, 0]
    assert_array_equal(rows, np.repeat(matches[:, None] * entry, 3, 1))


def test_every_limb_of_a_key_counts(evaluate):
    strings = [*(KEYS[:8] ^ np.eye(8, dtype=np.int16)), *KEYS[:8]]
    assert look_up(evaluate, KEYS, ROWS[:, :0], strings)[0].tolist() == [0] * 8 + [1] * 8


@settings(max_examples=8)
@given(
    count=st.integers(1, 3000),
    columns=st.sampled_from([0, 1, 3]),
    planes_and_groups=st.sampled_from([(1, 1), (1, 3), (2, 2), (2, 4), (3, 3)]),
    ways=st.integers(1, 3),
    cells=st.sampled_from([40, 64, 65, 90]),
    tags=st.integers(4, 5),
)
def test_any_layout(evaluate, count, columns, planes_and_groups, **sizes):
    places = np.random.default_rng(count).integers(0, 2 * count, 200)
    known, (planes, groups) = places < count, planes_and_groups
    strings = np.where(known[:, None], KEYS[places % count], STRANGERS[places % 16])
    table = ROWS[:count, :columns]
    sizes |= {"planes": planes, "groups": groups}
    matches, rows = look_up(evaluate, KEYS[:count], table, strings, **sizes)
    assert_array_equal(matches, known)
    assert_array_equal(rows, table[places % count] * known[:, None])


def test_the_noise_of_a_full_table_with_the_most_cells_leaves_results_exact(parties):
    s, (differences, _) = bare(KEYS[:0], ROWS[:0, :0], KEYS[:99], groups=1, ways=1, cells=1, tags=1)
    s.instructions[-1][3].update(cells=2048)
    s.weights[0] = RNG.integers(0, sets.PRIME, 5 * 2048 * sets.SLOTS, np.int16)
    s.reveal(differences)
    assert_array_equal(parties.query(s)[0] % sets.PRIME, s.simulate()[0] % sets.PRIME)


@pytest.mark.parametrize(("ways", "cells"), [(1, 30), (4, 12), (2, 66)])
def test_the_bound_on_dependent_keys_holds_where_failures_can_be_counted(ways, cells):
    def failures(count, tries):
        failed = 0
        for seed in range(tries):
            keys = np.random.default_rng(seed).integers(-(2**15), 2**15, (count, 8), np.int16)
            try:
                table_of(sets.Layout(count, 1, ways, cells, 0), keys, keys[:, :0])
            except _kernels.PlanError:
                failed += 1
        return failed

    safe = 100
    while sets.Layout(safe * 51 // 50, 1, ways, cells, 0).failure < 0.1:
        safe = safe * 51 // 50
    assert failures(safe, 3) == 0
    # Nor is the bound far too cautious.
    assert failures(safe * 8 // 5, 1) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"planes": 2}, "wrong size"),
        ({"planes": 3}, "must divide"),
        ({"planes": 17}, "planes"),
        ({"tags": 6}, "tags"),
        ({"tags": 4}, "wrong size"),
        ({"ways": 17}, "out of range"),
        ({"cells": 2049}, "out of range"),
        ({"cells": 3}, "tables are so small"),
        ({"columns": 0}, "operands"),
        ({"columns": 2}, "wrong size"),
        ({"groups": 2**27}, "elements"),
    ],
)
def test_a_bad_attribute_is_named(change, message):
    s, _ = bare(KEYS[:1], ROWS[:1], KEYS[:4])
    s.instructions[-1][3].update(change)
    with pytest.raises(_kernels.PlanError, match=rf"\(set_lookup\).*{message}"):
        s.schedule()


def test_a_table_of_another_size_is_refused():
    s, _ = bare(KEYS[:1], ROWS[:1], KEYS[:4])
    s.weights[0] = s.weights[0][:-1]
    with pytest.raises(_kernels.PlanError, match="weights"):
        s.simulate()
    with pytest.raises(_kernels.PlanError, match="do not fit"):
        table_of(sets.Layout(1, 1, 1, 9, 0), KEYS[:2], ROWS[:2, :0])


def test_sizes_and_order_depend_on_neither_set_nor_on_a_failed_placement(recorded):
    # The lowest limb hardly moves a key's place, so four such strings have three homes together.
    colliding = KEYS[0] ^ np.arange(4)[:, None] * np.eye(8, dtype=int)[0]
    with pytest.raises(_kernels.PlacementError):
        recorded.query(bare(KEYS, ROWS, colliding)[0])
    for keys, strings in [(KEYS, KEYS[:4]), (KEYS, STRANGERS[:4]), (KEYS[:0], [KEYS[0]] * 4)]:
        recorded.query(bare(keys, ROWS[: len(keys)], strings)[0])
    sizes = [phase.sizes() for phase in recorded.transcripts[1:]]
    assert sizes == sizes[:2] * 4


def emptiest(string):
    """One key, so that nearly all cells are 0."""
    return bare(KEYS[:1], 0 * ROWS[:1], [string], groups=8, ways=1)[0]


def test_no_piece_of_a_payload_ever_recurs(recorded):
    for _ in range(2):
        recorded.query(emptiest(KEYS[0]))
    assert recurring_pieces(recorded.transcripts) == 0


@pytest.mark.parametrize("string", [KEYS[0], STRANGERS[0]], ids=["match", "miss"])
def test_opened_values_are_uniform(recorded, string):
    recorded.query(emptiest(string))
    online = recorded.transcripts[-1]
    _, _, tops, choices, own_wraps = online.to_server[0]
    _, _, carries, homes, other_wraps = online.to_client[0]
    assert_uniform(np.frombuffer(tops + choices + own_wraps + other_wraps, np.uint8))
    assert abs(np.unpackbits(np.frombuffer(choices, np.uint8)).mean() - 0.5) < 0.03
    for masked in (carries, homes):
        # Packing deals values of 14 bits to eight lanes of 32-bit words.
        lanes = np.frombuffer(masked, np.uint32).reshape(-1, 8).T.copy()
        bits = np.unpackbits(lanes.view(np.uint8), bitorder="little")
        residues = bits.reshape(-1, 14) @ (1 << np.arange(14))
        assert residues.max() < sets.PRIME
        assert_uniform(residues * 256 // sets.PRIME)
