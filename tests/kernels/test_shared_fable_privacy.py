"""What each party receives in a lookup at shared ids. native/shared_fable.cpp looks deeper."""

import numpy as np
import pytest
from obliq.compiler.lowering.lookups.shared_layout import OPRFS

from .sketch import draw
from .test_privacy import assert_uniform, recurring_pieces, transcripts_of
from .test_shared_fable import keyed_lookup, lookup

COUNT, ROWS = 256, 4096
EQUAL, DISTINCT = np.zeros(COUNT, int), np.arange(COUNT)[::-1]
ZEROS = np.zeros((ROWS, 2), int)


@pytest.mark.parametrize(("oprf", "few_bytes"), [("aes", False), ("lowmc", True)])
def test_sizes_and_order_do_not_depend_on_the_ids_or_the_table(oprf, few_bytes):
    def sizes(table, ids):
        sketch = lookup(table, ids, oprf=oprf)
        return [phase.sizes() for phase in transcripts_of([sketch], few_bytes)]

    reference = sizes(ZEROS, EQUAL)
    assert sizes(ZEROS, DISTINCT) == reference
    assert sizes(draw(np.random.default_rng(0), 16, ZEROS.shape), DISTINCT * 1000) == reference


def test_a_join_looks_the_same_for_hits_repeats_and_misses():
    def phases(wanted):
        sketch = keyed_lookup(1000 * np.arange(ROWS), ZEROS, wanted, 30, server_share=0)
        return transcripts_of([sketch])

    runs = [phases(wanted[:64]) for wanted in (EQUAL, 1000 * DISTINCT, 1000 * DISTINCT + 1)]
    sizes = [[phase.sizes() for phase in run] for run in runs]
    assert sizes[0] == sizes[1] == sizes[2]
    assert recurring_pieces([phase for run in runs for phase in run]) == 0


@pytest.mark.parametrize("oprf", OPRFS)
def test_no_piece_of_a_payload_ever_recurs(oprf):
    sketch = lookup(ZEROS, EQUAL, oprf=oprf, server_share=0)
    assert recurring_pieces(transcripts_of([sketch, sketch])) == 0


@pytest.mark.parametrize("ids", [np.zeros(1024, int), np.arange(1024)], ids=["equal", "distinct"])
def test_every_online_message_is_uniform(recorded, ids):
    """The ciphertexts aside, whose residues do not fill their bytes."""
    recorded.query(lookup(ZEROS, ids, server_share=0, buckets=2048, steps=4, candidates=16))
    online = recorded.transcripts[-1]
    rounds = list(zip(online.to_server[0], online.to_client[0], strict=True))
    plain = [
        [np.frombuffer(payload, np.uint8) for payload in pair]
        for pair in rounds
        if pair[0] and pair[1]
    ]
    one_way = [np.frombuffer(up or down, np.uint8) for up, down in rounds if not (up and down)]
    # Each of the five moves of the rows has two such rounds. The others are the hashes, the query,
    # the reply and the result.
    assert len(one_way) == 5 * 2 + 4
    views = [
        sorted(one_way, key=len)[:-2],
        [up for up, _ in plain],
        [down for _, down in plain],
        [up ^ down for up, down in plain if up.size == down.size],
        [up + down for up, down in plain if up.size == down.size],
    ]
    for payloads in views:
        # Short payloads have too many bits of padding, so they only count by their set bits.
        for payload in payloads:
            assert (
                abs(int(np.unpackbits(payload).sum()) - 4 * payload.size)
                < 13 * payload.size**0.5 + 16
            )
            if payload.size >= 8192:
                assert_uniform(payload)


@pytest.mark.parametrize("ids", [EQUAL, DISTINCT], ids=["equal", "distinct"])
def test_the_servers_share_of_a_row_is_uniform(recorded, ids):
    recorded.query(lookup(np.zeros((ROWS, 16), int), ids, server_share=0))
    assert_uniform(np.frombuffer(recorded.transcripts[-1].to_client[0][-1], np.uint8))
