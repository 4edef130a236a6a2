"""The stable matching of Gale and Shapley, in which the client's side proposes to the server's.

Takes:   from the client each proposer's order of the receivers, and from the server each
         receiver's order of the proposers. The best comes first.
Gives:   the client each receiver's partner.
Costs:   as many steps as there could be proposals. A step reads both parties' tables, and reads and
         writes the receiver's entry of one array.
Reveals: both counts. A peer that cheats learns one bit for the whole run.

No circuit checks that an order is a permutation. Each party checks only its own, so a peer that
cheats may give ties or name someone twice.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from obliq.errors import InputError
from obliq.runtime.ram.circuit import ONE, Builder, Circuit, constant
from obliq.runtime.ram.party import Numbers, Party, fields

Orders = NDArray[np.int64]


class Matching:
    def __init__(self, proposers: int, receivers: int) -> None:
        if min(proposers, receivers) < 1:
            raise InputError("A matching needs at least one proposer and one receiver.")
        self._proposers, self._receivers = proposers, receivers
        # Only a receiver that has another proposer refuses one, so nobody gets further than this.
        self._choices = min(proposers, receivers)
        self._proposer_bits, self._receiver_bits, self._choice_bits = (
            max(1, (count - 1).bit_length()) for count in (proposers, receivers, self._choices)
        )
        # A suit is a place in a proposer's order, and then the proposer. A receiver's entry has
        # its rank of the proposer that it holds, that suit, and a bit that says that it holds one.
        self._suit_bits = self._choice_bits + self._proposer_bits
        self._entry_bits = self._proposer_bits + self._suit_bits + 1
        self._proposal = self._build_proposal()

    def run(
        self, party: Party, proposers: Orders | None = None, receivers: Orders | None = None
    ) -> list[int | None] | None:
        """The client gives `proposers`, and the server `receivers`: one order in each row."""
        choices = party.table(
            "client", self._choices_of(proposers), self._suit_bits, self._receiver_bits
        )
        pair_bits = self._proposer_bits + self._receiver_bits
        ranks = party.table("server", self._ranks_of(receivers), pair_bits, self._proposer_bits)
        held = party.array(self._receiver_bits, self._entry_bits)

        suit, newest, done = (
            party.constant(0, n) for n in (self._suit_bits, self._proposer_bits, 1)
        )
        for _ in range(self._proposers * self._choices):
            receiver = choices.read(suit)
            rank = ranks.read(suit[self._choice_bits :] + receiver)
            entry, suit, newest, done = party.evaluate(
                self._proposal, held.read(receiver), rank, suit, newest, done
            )
            held.write_back(entry)

        entries = held.load(0, self._receivers)
        width = self._proposer_bits + 1
        ends = range(self._entry_bits, len(entries) + 1, self._entry_bits)
        revealed = party.reveal(sum((entries[end - width : end] for end in ends), entries[:0]))
        if revealed is None:
            return None
        holds = 2**self._proposer_bits
        return [x - holds if x >= holds else None for x in fields(revealed, width, self._receivers)]

    def _build_proposal(self) -> Circuit:
        """Whoever loses proposes next. If nobody does, or has no choice left, a new one starts."""
        person, place = self._proposer_bits, self._choice_bits
        b = Builder(self._entry_bits, person, self._suit_bits, person, 1)
        entry, rank, suit, newest, (done,) = b.inputs
        held_rank, held_suit, free = entry[:person], entry[person:-1], b.negated(entry[-1])

        wins = b.both(b.negated(done), b.either(free, b.less(rank, held_rank)))
        loser = b.select(wins, held_suit, suit)
        exhausted = b.equal(loser[:place], constant(self._choices - 1, place))
        starts = b.either(b.both(wins, free), exhausted)
        successor = b.add(newest, constant(1, person))
        retry = b.add(loser[:place], constant(1, place)) + loser[place:]
        was_last = b.equal(newest, constant(self._proposers - 1, person))
        return b.finish(
            b.select(wins, [*rank, *suit, ONE], entry),
            b.select(starts, constant(0, place) + successor, retry),
            b.select(starts, successor, newest),
            [b.either(done, b.both(starts, was_last))],
        )

    def _choices_of(self, orders: Orders | None) -> Numbers | None:
        if orders is None:
            return None
        _require_orders(orders, self._proposers, self._receivers)
        return _padded(orders[:, : self._choices], self._proposer_bits, self._choice_bits)

    def _ranks_of(self, orders: Orders | None) -> Numbers | None:
        if orders is None:
            return None
        _require_orders(orders, self._receivers, self._proposers)
        return _padded(orders.argsort(axis=1), self._receiver_bits, self._proposer_bits)


def _require_orders(orders: Orders, rows: int, others: int) -> None:
    if orders.shape != (rows, others) or (np.sort(orders, axis=1) != np.arange(others)).any():
        raise InputError(f"Give {rows} rows, each of which orders the numbers 0 to {others - 1}.")


def _padded(matrix: Orders, row_bits: int, column_bits: int) -> Numbers:
    table = np.zeros((2**row_bits, 2**column_bits), np.uint64)
    table[: matrix.shape[0], : matrix.shape[1]] = matrix
    return table.ravel()
