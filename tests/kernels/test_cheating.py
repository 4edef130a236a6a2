"""A client whose OT messages are altered. native/row_check.cpp has one that also forges a proof."""

import numpy as np
import pytest
from obliq import _kernels

from .parties import HEADER_BYTES, Parties
from .sketch import Sketch


def frames(direction):
    """The offset and the length of each payload of lane 0."""
    offset = 0
    for payload in direction[0]:
        yield offset + HEADER_BYTES, len(payload)
        offset += HEADER_BYTES + len(payload)


def places_in(start, length):
    """Both ends, where the masks and the proofs lie, and some places between."""
    ends = {0, 1, 16, length - 48, length - 33, length - 32, length - 1}
    chosen = ends | set(np.linspace(0, length - 1, 12, dtype=int).tolist())
    return sorted(start + place for place in chosen if 0 <= place < length)


class Flip:
    """Flips one bit of what the client sends, and counts what the server sends."""

    def __init__(self, at):
        self.at, self.to_client = at, 0

    def __call__(self, piece, offset, to_server):
        if not to_server:
            self.to_client += len(piece)
        elif offset <= self.at < offset + len(piece):
            piece = bytearray(piece)
            piece[self.at - offset] ^= 2
        return piece


def servers_error(parties, client_call, server_call):
    errors = []

    def watched():
        try:
            server_call()
        except _kernels.LinkError as error:
            errors.append(str(error))
            raise

    with pytest.raises(_kernels.LinkError):
        parties.together(client_call, watched)
    return errors[0]


def test_each_altered_message_of_the_setup_ends_it(recorded):
    messages = list(frames(recorded.transcripts[0].to_server))
    assert len(messages) == 3
    for place in (place for message in messages for place in places_in(*message)):
        with Parties(tamper=Flip(place)) as parties:
            error = servers_error(parties, parties.client.setup, parties.server.setup)
        assert "inconsistent" in error or "invalid key" in error, place


@pytest.mark.parametrize("few_bytes", [False, True], ids=["k=4", "k=8"])
def test_an_altered_refill_ends_the_session_before_any_pad_is_used(recorded, few_bytes):
    """In this plan the client alone chooses, and all that the server sends is under those pads."""
    s = Sketch()
    s.emit("rescale", [s.value(np.zeros(5000), 20)], (5000, 40), shift=0, bits=20)
    schedule = s.schedule(few_bytes)
    weights = _kernels.EncodedWeights(schedule, s.weights)
    recorded.prepare(schedule, weights)
    setup, offline = recorded.transcripts
    start, length = next(frames(offline.to_server))
    assert length > 5000 * (15 if few_bytes else 31) // 8 and any(offline.to_client[0])

    for place in places_in(setup.lengths[0] + start, length):
        flip = Flip(place)
        with Parties(tamper=flip) as parties:
            parties.setup()
            error = servers_error(
                parties,
                lambda: parties.client.prepare(schedule, None),
                lambda: parties.server.prepare(schedule, weights),
            )
        assert "inconsistent" in error
        assert flip.to_client <= setup.lengths[1] + HEADER_BYTES
