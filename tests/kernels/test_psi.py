"""The `psi` instruction: its results, and what each party receives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from obliq import _kernels

from .collisions import BUCKETS, colliding_strings
from .parties import Parties
from .sketch import Sketch, draw
from .test_privacy import assert_uniform, recurring_pieces

PRIME = 147457
RNG = np.random.default_rng(0)
KEYS, STRANGERS = draw(RNG, 16, (600, 8)), draw(RNG, 16, (16, 8))


def bare(keys, table, strings, buckets=100, partitions=3, cells=100, ring=16):
    """`strings` is [group][string][limb]. Gives the sketch and the instruction's outputs."""
    s, (groups, count, _), columns = Sketch(), np.shape(strings), table.shape[1]
    outputs = [(groups * buckets, 64), (groups * buckets * count, ring)]
    outputs += [(groups * columns * buckets, ring)] if columns else []
    sizes = {"groups": groups, "buckets": buckets, "partitions": partitions, "cells": cells}
    weights = {"keys": s.weight(keys), "table": s.weight(table)}
    hashes = s.value(strings, 16, "client")
    return s, s.emit(
        "psi", [hashes], *outputs, count=len(keys), columns=columns, **sizes, **weights
    )


def look_up(evaluate, keys, table, strings, **sizes):
    """Whether each string is a key, and its row."""
    s, outputs = bare(keys, table, strings, **sizes)
    groups, count, _ = np.shape(strings)
    differences, routing, *rows = evaluate(s.reveal(*outputs))
    routing = routing.reshape(groups, -1, count)
    assert (routing.sum(1) == 1).all()
    matches = (differences == 0).reshape(groups, 1, -1)
    rows = rows[0].reshape(groups, table.shape[1], -1) if rows else matches[:, :0]
    return (matches @ routing)[:, 0], ((rows * matches) @ routing).transpose(0, 2, 1)


@pytest.mark.parametrize("entry", [-(2**15), 0, 2**15 - 1])
def test_repeated_strings_and_outermost_entries(evaluate, entry):
    strings = [[KEYS[0], KEYS[-1], STRANGERS[0], KEYS[0], STRANGERS[0]], [KEYS[5]] * 5]
    matches, rows = look_up(evaluate, KEYS, np.full((600, 3), entry), strings)
    assert matches.tolist() == [[1, 1, 0, 1, 0], [1] * 5]
    assert_array_equal(rows, np.repeat(matches[..., None] * entry, 3, -1))


def test_every_limb_of_a_key_counts(evaluate):
    strings = [[KEYS[0], *(KEYS[0] ^ np.eye(8, dtype=int))]]
    assert look_up(evaluate, KEYS, KEYS[:, :0], strings)[0].tolist() == [[1] + [0] * 8]


@settings(max_examples=15)
@given(
    count=st.integers(1, 600),
    columns=st.sampled_from([0, 1, 7, 70]),
    batch=st.tuples(st.integers(1, 2), st.integers(1, 8)),
    buckets=st.sampled_from([100, 128, 2048]),
    partitions=st.integers(2, 9),
    cells=st.sampled_from([50, 64, 65, 130]),
    ring=st.integers(16, 64),
)
def test_any_layout(evaluate, count, columns, batch, **sizes):
    rng = np.random.default_rng([count, columns])
    table, places = draw(rng, 16, (count, columns)), rng.integers(0, 2 * count, batch)
    known = places < count
    strings = np.where(known[..., None], KEYS[places % count], STRANGERS[places % 16])
    matches, rows = look_up(evaluate, KEYS[:count], table, strings, **sizes)
    assert_array_equal(matches, known)
    assert_array_equal(rows, table[places % count] * known[..., None])


def test_one_string_needs_one_bucket(evaluate):
    strings = [[KEYS[9]], [STRANGERS[0]]]
    matches, rows = look_up(evaluate, KEYS, KEYS[:, :2], strings, buckets=1, partitions=20)
    assert matches.tolist() == [[1], [0]]
    assert rows.tolist() == [[KEYS[9, :2].tolist()], [[0, 0]]]


def test_a_full_partition_and_the_longest_query_are_exact(parties):
    """All keys in one partition leave its cells no zeros, and so make the most noise."""
    keys = draw(RNG, 16, (1400, 8))
    sizes = {"buckets": 3, "partitions": 1, "cells": 2048}
    _, rows = look_up(parties.query, keys, np.tile(keys, 85), [keys[:3]], **sizes)
    assert_array_equal(rows[0], np.tile(keys[:3], 85))


@pytest.mark.parametrize(
    ("keys", "reason"), [(KEYS[[0, 1, 0]], "two keys are equal"), (KEYS, "tables are so small")]
)
def test_keys_that_cannot_be_encoded_are_refused(keys, reason):
    s, _ = bare(keys, keys, [KEYS[:2]], buckets=3, partitions=1)
    with pytest.raises(_kernels.PlanError, match=reason):
        _kernels.EncodedWeights(s.schedule(), s.weights)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"buckets": 2}, "three buckets"),
        ({"buckets": 1}, "three buckets"),
        ({"buckets": 3}, "more strings"),
        ({"buckets": 65}, "wrong size"),
        ({"buckets": 2049}, "buckets"),
        ({"cells": 2049}, "cells"),
        ({"groups": 3}, "wrong size"),
        ({"groups": 5}, "wrong size"),
        ({"columns": 0}, "operands"),
        ({"columns": 7}, "wrong size"),
        ({"partitions": 2**27}, "elements"),
        ({"count": 2**26}, "elements"),
    ],
)
def test_a_bad_attribute_is_named(change, message):
    s, _ = bare(KEYS, KEYS, [KEYS[:4]])
    s.instructions[-1][3].update(change)
    with pytest.raises(_kernels.PlanError, match=rf"\(psi\).*{message}"):
        s.schedule()


def test_the_strings_must_be_the_clients_own():
    s, _ = bare(KEYS, KEYS, [KEYS[:4]])
    s.instructions[0] = ("weight", [], [0], {"index": 0})
    with pytest.raises(_kernels.PlanError, match="client's own"):
        s.schedule()


@pytest.mark.parametrize("weight", [0, 1], ids=["keys", "table"])
def test_weights_of_another_size_are_refused(weight):
    s, _ = bare(KEYS, KEYS, [KEYS[:4]])
    s.weights[weight] = s.weights[weight][:-1]
    with pytest.raises(_kernels.PlanError, match="weights"):
        s.simulate()


def test_a_residue_out_of_range_ends_the_session():
    s, _ = bare(KEYS, KEYS[:, :0], [KEYS[:4]])
    with Parties(record=True) as parties:
        parties.setup().query(s)
    end = sum(phase.lengths[1] for phase in parties.transcripts)

    def fill_the_end(piece, offset, to_server):
        kept = len(piece) if to_server else min(max(end - 8 - offset, 0), len(piece))
        return piece[:kept] + b"\xff" * (len(piece) - kept)

    with Parties(tamper=fill_the_end) as parties, pytest.raises(_kernels.LinkError, match="range"):
        parties.setup().query(s)


def test_sizes_and_order_depend_on_neither_set(recorded):
    for keys, table, strings in [
        (KEYS, KEYS, KEYS[:16]),
        (KEYS, KEYS, STRANGERS),
        (KEYS, 0 * KEYS, [KEYS[0]] * 16),
        (draw(RNG, 16, KEYS.shape), 0 * KEYS - 2**15, KEYS[:16]),
    ]:
        recorded.query(bare(keys, table, [strings])[0])
    sizes = [phase.sizes() for phase in recorded.transcripts[1:]]
    assert sizes == sizes[:2] * 4


def test_the_server_cannot_tell_a_failed_placement(recorded):
    with pytest.raises(_kernels.PlacementError):
        recorded.query(bare(KEYS, KEYS, [colliding_strings()], buckets=BUCKETS)[0])
    recorded.query(bare(KEYS, KEYS, [[KEYS[0]] * 4], buckets=BUCKETS)[0])
    _, failed_offline, failed_online, offline, online = recorded.transcripts
    assert [failed_offline.sizes(), failed_online.sizes()] == [offline.sizes(), online.sizes()]


def emptiest(strings):
    """One key, so that nearly all cells are 0, as are the rows before their offset."""
    table = np.full((1, 4), -(2**15))
    return bare(KEYS[:1], table, [strings], buckets=2048, partitions=32, cells=8)


def test_no_piece_of_a_payload_ever_recurs(recorded):
    for _ in range(2):
        recorded.query(emptiest(KEYS[:1])[0])
    assert recurring_pieces(recorded.transcripts) == 0


def residues(payload):
    """Packing deals values of 18 bits to eight lanes of 32-bit words."""
    lanes = np.frombuffer(payload, np.uint32).reshape(-1, 8).T.copy()
    bits = np.unpackbits(lanes.view(np.uint8), bitorder="little")
    return bits.reshape(-1, 18) @ (1 << np.arange(18))


def assert_uniform_residues(values):
    assert values.max() < PRIME
    assert_uniform(values * 256 // PRIME)


@pytest.mark.parametrize("string", [KEYS[0], STRANGERS[0]], ids=["match", "miss"])
def test_opened_values_are_uniform(recorded, string):
    recorded.query(emptiest([string])[0])
    online = recorded.transcripts[-1]
    _, _, tops, choices, own_wraps = online.to_server[0]
    _, _, carries, partitions, other_wraps = online.to_client[0]
    for bits in (tops, choices):
        assert_uniform(np.frombuffer(bits, np.uint8))
    for masked in (carries, partitions):
        assert_uniform_residues(residues(masked))
    wraps = np.unpackbits(np.frombuffer(own_wraps + other_wraps, np.uint8))
    assert abs(wraps.mean() - 0.5) < 0.04


def test_the_servers_share_of_a_match_is_uniform(recorded):
    """Revealing sends that share, so a match looks like a miss to both parties."""
    keys = draw(RNG, 16, (1024, 8))
    s, (differences, _) = bare(keys, keys[:, :0], [keys], buckets=2048, cells=20)
    (opened,) = recorded.query(s.reveal(differences))
    assert (opened == 0).sum() == 1024
    shares = np.frombuffer(recorded.transcripts[-1].to_client[0][-1], np.uint64)
    assert_uniform(shares[opened == 0].view(np.uint8))
