"""The actively secure memory, with a relay between its parties that may alter one message."""

import socket
from types import SimpleNamespace

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from obliq import _kernels

from .altering_relay import (
    CHECK_MESSAGES,
    SETUP_MESSAGES,
    Relayed,
    assert_each_is_checked,
    assert_flipped_bits_stop_or_change_nothing,
    assert_the_macs_fail,
    flip,
)
from .parties import header
from .test_privacy import assert_uniform, recurring_pieces

# The client's masks, the verdict, the opening of the results, and its check.
ENDING = 2 + 2 * CHECK_MESSAGES


class Program(Relayed):
    """Accesses to these addresses. A share of None is random."""

    def __init__(self, addresses, values, index_bits, bits, period, share=None):
        self.options = {"index_bits": index_bits, "bits": bits, "period": period}
        table, self.expected, offsets = {}, [], []
        for address, value in zip(addresses, values, strict=True):
            offsets.append(address ^ (self.expected or [0])[-1])
            self.expected.append(table.get(address, 0))
            table[address] = value
        secrets = np.array([offsets, values], np.uint64)
        servers = np.random.default_rng(0).integers(0, 2**64, secrets.shape, np.uint64)
        servers = servers if share is None else np.full_like(secrets, share)
        self.shares = {False: (secrets ^ servers).tolist(), True: servers.tolist()}

    def play(self, end, server):
        party = _kernels.ActiveMemory(end.fileno(), server=server, timeout=60)
        party.setup()
        return party.run(*self.shares[server], **self.options)[0]


def random_program(count, index_bits, bits, period):
    rng = np.random.default_rng(index_bits)
    places = [0, 2**index_bits - 1, *rng.integers(0, 2**index_bits, 4).tolist()]
    values = rng.integers(0, 2**bits, count, np.uint64).tolist()
    return Program(rng.choice(places, count).tolist(), values, index_bits, bits, period)


@pytest.mark.parametrize(
    ("count", "index_bits", "bits", "period"),
    [(0, 3, 8, 1), (9, 1, 1, 1), (30, 5, 64, 4), (80, 12, 7, 70), (12, 18, 33, 5)],
)
def test_an_honest_run(count, index_bits, bits, period):
    program = random_program(count, index_bits, bits, period)
    assert program.run() == (program.expected, [])


def test_each_instruction_set_agrees(instruction_set):
    program = Program([4000, 4000], [2**64 - 1, 1], 12, 64, 1)
    assert program.run() == (program.expected, [])


def small_program():
    """The second access finds the first in the stash, and the third in a new copy."""
    return Program([2, 2, 2], [0xA5, 0x3C, 0x01], index_bits=5, bits=8, period=2)


@pytest.mark.parametrize("trials", [30, pytest.param(1500, marks=pytest.mark.slow)])
def test_one_flipped_bit_stops_the_run_or_changes_nothing(trials):
    program = small_program()
    assert_flipped_bits_stop_or_change_nothing(program, list(program.messages()), trials)


def test_every_message_is_checked():
    program = small_program()
    messages = program.messages()
    # A party whose nodes in one level of a tree are all even does not use its correction.
    corrections = {message for message, length in messages.items() if length == 16}
    # Each set-up of OTs serves one direction, so the trees of the other are never used.
    assert_each_is_checked(program, messages, corrections | {(False, 2), (True, 5)})


def test_the_tree_is_checked_where_nothing_reads_it():
    """A wrong last correction spoils only the writable copy, which this run never uses again."""
    program = Program([1], [7], index_bits=2, bits=8, period=1)
    program.run()
    last = max(n for n, payload in enumerate(program.sent[True][:-ENDING]) if len(payload) == 16)

    def alter(to_server, number, payload):
        if number == last:  # in both directions, so that the parties still agree
            payload[0] ^= 1

    assert_the_macs_fail(program.run(alter))


def test_a_wrong_circuit_is_caught():
    """The client's circuit has no say in the value of a wire, so only the MACs can tell."""
    program = small_program()
    program.run()
    garbled = [n for n, payload in enumerate(program.sent[True]) if len(payload) > 2**18]

    def alter(to_server, number, payload):
        if (to_server, number) == (True, garbled[0]):
            # The high words of the last gates' tables.
            payload[-1024 + 8 :: 16] = bytes(byte ^ 1 for byte in payload[-1024 + 8 :: 16])

    assert_the_macs_fail(program.run(alter))


def add_word(payload, word, at=0):
    payload[at : at + 8] = (int.from_bytes(payload[at : at + 8], "little") ^ word).to_bytes(
        8, "little"
    )


def field_product(a, b):
    product = 0
    for bit in range(63, -1, -1):
        product = product << 1 ^ (product >> 63) * (2**64 + 0x1B) ^ (b >> bit & 1) * a
    return product


def tossed_factor(program, toss, index):
    """What a cheater can compute once the message with the number `toss` has opened the coins."""
    coins = (np.frombuffer(sent[toss], np.uint8, 16) for sent in program.sent.values())
    cipher = Cipher(algorithms.AES(np.bitwise_xor(*coins).tobytes()), modes.ECB())
    return int.from_bytes(cipher.encryptor().update(index.to_bytes(16, "little"))[:8], "little")


def test_a_wrong_result_cannot_be_paid_for_in_the_check():
    """The cheater shifts a result, and then its share of the check's sum by the same error."""
    program, error = small_program(), 0x42
    program.run()
    opening, toss, check = (len(program.sent[True]) - back for back in (6, 5, 3))

    def alter(to_server, number, payload):
        if number == opening:
            add_word(payload, error)
        if number == check:
            add_word(payload, field_product(tossed_factor(program, toss, 0), error))

    assert_the_macs_fail(program.run(alter))


# The entry's factor, if its check joined the shares' sum, or if the two sums were added at the end.
# It follows the 64 of the leaves, and the 136 of the circuit's outputs.
@pytest.mark.parametrize("factor", [None, 200, 202])
def test_a_party_that_feeds_in_a_wrong_share_of_an_entry_is_caught(factor):
    """The server's unit vector is odd, so one error in all rows of its copy enters its share.

    It then authenticates that share properly, and only the entry's own MAC disagrees. It may also
    try to pay for the error in the check.
    """
    program = Program([3], [9], index_bits=6, bits=8, period=1)
    program.run()
    toss, check = (len(program.sent[True]) - back for back in (ENDING + 1, ENDING - 3))

    def alter(to_server, number, payload):
        if to_server and len(payload) == 16 * 2**6:
            for row in range(2**6):
                add_word(payload, 0x42, 16 * row)
        if factor and number == check:
            add_word(payload, field_product(tossed_factor(program, toss, factor), 0x42))

    assert_the_macs_fail(program.run(alter))


def test_the_results_are_opened_under_masks():
    program = Program([1] * 64, [0] * 64, index_bits=1, bits=64, period=64, share=0)
    program.run()
    up, down = (np.frombuffer(program.sent[way][-6], np.uint64) for way in (True, False))
    assert np.unique(up ^ down).size == 64


@pytest.mark.parametrize("by_client", [True, False], ids=["client", "server"])
def test_other_choices_in_some_columns_fail_the_check_of_the_ots(by_client):
    refill = SETUP_MESSAGES + (not by_client)

    def alter(to_server, number, payload):
        if (to_server, number) == (by_client, refill):
            for place in range(len(payload) // 2, len(payload) - 48, 256):
                payload[place] ^= 1

    found, served = small_program().run(alter)
    assert "oblivious transfers are inconsistent" in str(served if by_client else found)


def test_a_failed_check_comes_before_any_output():
    program = small_program()
    program.run()
    honest = len(program.sent[False])
    garbled = next(n for n, payload in enumerate(program.sent[True]) if len(payload) > 2**18)
    found, _ = program.run(flip((True, garbled), None))
    assert isinstance(found, _kernels.CheatingError)
    # The opening of the results, and the five rounds of its check.
    assert len(program.sent[False]) == honest - 6


def extreme_program(word):
    return Program([word % 2**10] * 40, [word] * 40, 10, 64, period=33, share=word)


def test_sizes_and_order_do_not_depend_on_the_secrets():
    programs = [extreme_program(0), extreme_program(2**64 - 1), random_program(40, 10, 64, 33)]
    assert programs[0].sizes() == programs[1].sizes() == programs[2].sizes()


@pytest.mark.parametrize("word", [0, 2**64 - 1], ids=["zeros", "ones"])
def test_payloads_are_uniform_and_never_recur(word):
    program, payloads = extreme_program(word), []
    for _ in range(2):
        program.run()
        payloads += [*program.sent[True][2:], *program.sent[False][2:]]
    assert recurring_pieces([SimpleNamespace(payloads=lambda: payloads)]) == 0
    for size in (16, 16 * 2**10):  # the trees' corrections, and the copies
        assert_uniform(np.frombuffer(b"".join(p for p in payloads if len(p) == size), np.uint8))


@pytest.mark.parametrize(
    "change", [{"index_bits": 0}, {"index_bits": 25}, {"bits": 0}, {"bits": 65}, {"period": 0}]
)
def test_bad_options(change):
    near, far = socket.socketpair()
    with near, far:
        party = _kernels.ActiveMemory(near.fileno(), server=False, timeout=1)
        options = {"index_bits": 4, "bits": 8, "period": 2}
        with pytest.raises(_kernels.PlanError, match="actively secure memory takes"):
            party.run([0], [0], **(options | change))
        with pytest.raises(_kernels.PlanError, match="needs a set-up"):
            party.run([0], [0], **options)


def test_a_failed_connection_gives_no_second_try():
    near, far = socket.socketpair()
    with near, far:
        party = _kernels.ActiveMemory(near.fileno(), server=False, timeout=5)
        far.sendall(header(32) + b"\xff" * 32)
        with pytest.raises(_kernels.LinkError, match="invalid key"):
            party.setup()
        with pytest.raises(_kernels.LinkError, match="failed earlier"):
            party.setup()
