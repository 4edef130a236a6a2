import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from obliq import _kernels

from .sketch import HOLDERS, ROUNDINGS, Sketch, draw, edges, signed
from .test_privacy import assert_uniform, recurring_pieces, transcripts_of
from .test_traffic import assert_declared


@pytest.mark.parametrize(
    ("index_bits", "outputs"), [(1, 64), (2, 1), (3, 9), (5, 2), (6, 3), (7, 3), (9, 8), (12, 2)]
)
def test_flute_reads_every_entry(evaluate, index_bits, outputs):
    s, size = Sketch(), 2**index_bits + 3
    table, indices = draw(s.rng, 64, 2**index_bits), np.arange(size) % 2**index_bits
    bits = [s.value(indices >> place, 1) for place in range(index_bits)]
    results = s.emit("flute", bits, *[(size, 1)] * outputs, table=table.tolist())
    s.reveal(*np.atleast_1d(results).tolist())
    expected = [table[indices] >> place & 1 for place in range(outputs)]
    assert_array_equal(np.array(evaluate(s)) & 1, expected)


def check_spline(
    evaluate, values, shift, cell_bits, top_bits, degree, ring, hidden=0, up_to_sign=0, **sharing
):
    """The result is that of the value's own cell or, value and flags alike, of the one below."""
    s, size = Sketch(len(values)), len(values)
    pieces = draw(s.rng, 64, (degree + 1, 2**cell_bits))
    results = s.emit(
        "spline",
        [s.value(values, shift + cell_bits + top_bits, **sharing)],
        *[(size, ring), (size, 1), (size, 1)][: 3 if top_bits else 1],
        *[(size, 1)] * up_to_sign,
        up_to_sign=up_to_sign,
        shift=shift,
        cell_bits=cell_bits,
        top_bits=top_bits,
        degree=degree,
        coefficients=pieces.ravel().tolist(),
        hidden=hidden,
    )
    actual = evaluate(s.reveal(*np.atleast_1d(results).tolist()))
    if up_to_sign:
        actual[0] = signed(np.where(actual[-1], -actual[0], actual[0]), ring)

    def matches(cell):
        distance = values - (cell << shift)
        value = sum(row[cell % 2**cell_bits] * distance**power for power, row in enumerate(pieces))
        right = (actual[0] == signed(value, ring)) & (distance <= 2 * (2**shift - 1))
        if top_bits:
            top = signed(cell >> cell_bits, top_bits)
            right &= ((actual[1] != 0) == (top < 0)) & ((actual[2] != 0) == (top == 0))
        return right

    assert (matches(values >> shift) | matches((values >> shift) - 1)).all()


@pytest.mark.parametrize("cell_bits", range(1, 13))
def test_rotl_reads_every_entry(evaluate, cell_bits):
    check_spline(evaluate, np.arange(2**cell_bits + 3), 0, cell_bits, 0, 0, 64)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("degree", range(4))
@ROUNDINGS
def test_spline_at_the_edges(evaluate, degree, holder, hidden):
    check_spline(evaluate, np.repeat(edges(18), 8), 7, 5, 6, degree, 37, hidden, holder=holder)


@ROUNDINGS
def test_spline_for_every_pair_of_shares(parties, hidden):
    values, shares = (grid.ravel() for grid in np.indices((128, 128)))
    check_spline(parties.query, values, 2, 3, 2, 2, 16, hidden, server_share=shares)


@settings(max_examples=40)
@given(
    data=st.data(),
    shift=st.integers(0, 32),
    cell_bits=st.integers(1, 9),
    top_bits=st.integers(0, 8),
    size=st.integers(1, 700),
)
def test_spline_in_any_format(evaluate, data, shift, cell_bits, top_bits, size):
    degree = data.draw(st.integers(0, 3 if shift else 0))
    hidden = data.draw(st.integers(0, 1))
    ring = data.draw(st.integers(max(shift + hidden, 2), 64))
    values = draw(np.random.default_rng(size), shift + cell_bits + min(top_bits, 2), size)
    check_spline(
        evaluate,
        values,
        shift,
        cell_bits,
        top_bits,
        degree,
        ring,
        hidden,
        data.draw(st.integers(0, min(degree, 1))),
    )


def read_tables(bits, rings, size):
    s = Sketch(bits)
    tables, indices = draw(s.rng, 64, (len(rings), 2**bits)), draw(s.rng, 64, size)
    indices[:2] = 0, -1
    forms = [(size, ring) for ring in rings]
    results = s.emit("rotl", [s.value(indices)], *forms, bits=bits, tables=tables.ravel().tolist())
    expected = [
        signed(table[indices % 2**bits], ring) for table, ring in zip(tables, rings, strict=True)
    ]
    return s.reveal(*np.atleast_1d(results).tolist()), expected


@pytest.mark.parametrize("bits", range(1, 13))
def test_one_index_reads_a_table_of_every_width(evaluate, bits):
    s, expected = read_tables(bits, range(1, 65), 301)
    assert_array_equal(evaluate(s), expected)


def test_tables_of_bits_need_no_round_for_the_sign(evaluate):
    s, expected = read_tables(5, [1, 1], 301)
    assert_array_equal(evaluate(s), expected)
    assert s.schedule().costs[-3].rounds == 1


def boolean_table(bits, size):
    s = Sketch(bits)
    table, indices = draw(s.rng, 64, 2**bits), s.rng.integers(0, 2**bits, size)
    index = [s.value(indices >> place, 1) for place in range(bits)]
    s.reveal(*s.emit("flute", index, *[(size, 1)] * 64, table=table.tolist()))
    return s, [-(table[indices] >> place & 1) for place in range(64)]


LOOKUPS = pytest.mark.parametrize(
    "lookup",
    [lambda bits, size: read_tables(bits, [64], size), boolean_table],
    ids=["rotl", "flute"],
)


@LOOKUPS
@pytest.mark.parametrize("bits", [2, 5, 10, 11, 12])
def test_the_generators_of_a_slow_link(recorded, lookup, bits):
    s, expected = lookup(bits, 301)
    assert_array_equal(recorded.query(s, few_bytes=True), expected)
    assert_declared(recorded, s.schedule(few_bytes=True))


@LOOKUPS
@pytest.mark.parametrize(("bits", "rotates"), [(10, False), (11, True), (12, True)])
def test_a_slow_link_takes_the_rotation_where_it_sends_less(lookup, bits, rotates):
    size = 2**15
    sent = 8 * lookup(bits, size)[0].schedule(few_bytes=True).offline.bytes / size
    by_rotation, by_doubling = 128 * (bits - 1) + 2**bits, 2 * (2**bits - 1 - bits)
    assert (by_rotation < by_doubling) == rotates
    # The OTs take the rest: mostly Ferret's bootstrap.
    assert 0 < sent - min(by_rotation, by_doubling) < 350


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bits": 13}, "'bits' must be a number from 1 to 12"),
        ({"bits": 0}, "'bits' must be a number from 1 to 12"),
        ({"tables": [0] * 15}, "wrong number of entries"),
    ],
)
def test_a_table_of_a_wrong_size_is_refused(change, message):
    s, _ = read_tables(4, [8], 2)
    s.instructions[-2][-1].update(change)
    with pytest.raises(_kernels.PlanError, match=message):
        s.schedule()


def constant_lookup(op, bits, share):
    s, size = Sketch(), 2**15 if bits < 11 else 2**10
    x = s.value(np.full(size, 2 * share), server_share=share)
    if op == "rotl":
        s.emit("rotl", [x], (size, 17), (size, 9), bits=bits, tables=[0] * 2 ** (bits + 1))
    else:
        s.emit("flute", [x] * bits, (size, 1), table=[0] * 2**bits)
    return s


# Shifting, doubling, and the rotation for both kinds of index.
GENERATORS = pytest.mark.parametrize(
    ("op", "bits", "few_bytes"),
    [("rotl", 4, False), ("rotl", 8, False), ("rotl", 11, True), ("flute", 11, True)],
)


@GENERATORS
def test_a_generator_shows_nothing_of_the_index(op, bits, few_bytes):
    sketches = [constant_lookup(op, bits, share) for share in (0, -1)]
    _, *phases = transcripts_of(sketches, few_bytes)
    assert [phase.sizes() for phase in phases[:2]] == [phase.sizes() for phase in phases[2:]]
    assert recurring_pieces(phases) == 0
    for offline, online in (phases[:2], phases[2:]):
        assert_uniform(np.frombuffer(b"".join(offline.payloads()), np.uint8))
        opened = np.frombuffer(online.to_server[0][0] + online.to_client[0][0], np.uint8)
        assert abs(np.unpackbits(opened).mean() - 0.5) < 0.03
