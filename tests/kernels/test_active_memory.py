"""The actively secure memory, with a relay between its parties that may alter one message."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from obliq import _kernels

from .parties import HEADER_BYTES, header
from .test_privacy import assert_uniform, recurring_pieces

STOPPED = (_kernels.CheatingError, _kernels.LinkError)


class Program:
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

    def run(self, alter=lambda to_server, number, payload: None):
        """What each party ended with. `self.sent[to_server]` keeps the unaltered payloads."""
        (client, near), (far, server) = socket.socketpair(), socket.socketpair()
        self.sent = {True: [], False: []}
        relays = [
            threading.Thread(target=self._forward, args=(*ends, alter))
            for ends in ((near, far, True), (far, near, False))
        ]
        with client, near, far, server, ThreadPoolExecutor(1) as pool:
            for relay in relays:
                relay.start()
            served = pool.submit(self._play, server, server=True)
            results = self._play(client, server=False), served.result()
            for relay in relays:
                relay.join()
        return results

    def _play(self, end, server):
        party = _kernels.ActiveMemory(end.fileno(), server=server, timeout=60)
        try:
            party.setup()
            return party.run(*self.shares[server], **self.options)[0]
        except STOPPED as error:
            return error
        finally:
            end.shutdown(socket.SHUT_RDWR)

    def _forward(self, source, target, to_server, alter):
        sent = self.sent[to_server]
        with suppress(OSError), source.makefile("rb") as stream:
            while len(head := stream.read(HEADER_BYTES)) == HEADER_BYTES:
                sent.append(stream.read(int.from_bytes(head[:6], "little")))
                payload = bytearray(sent[-1])
                alter(to_server, len(sent) - 1, payload)
                target.sendall(head + payload)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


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


def flip(message, place):
    """Flips the bit at this fraction of one message; or, for None, some in each byte."""

    def alter(to_server, number, payload):
        if (to_server, number) == message and place is None:
            noise = np.random.default_rng(number).integers(1, 256, len(payload), np.uint8)
            payload[:] = (np.frombuffer(payload, np.uint8) ^ noise).tobytes()
        elif (to_server, number) == message:
            bit = int(place * 8 * len(payload))
            payload[bit // 8] ^= 1 << bit % 8

    return alter


def messages_of(program):
    program.run()
    return [(way, number) for way, sent in program.sent.items() for number in range(len(sent))]


@pytest.mark.parametrize("trials", [30, pytest.param(1500, marks=pytest.mark.slow)])
def test_one_flipped_bit_stops_the_run_or_changes_nothing(trials):
    program, rng = small_program(), np.random.default_rng(trials)
    messages = messages_of(program)
    for turn in rng.permutation(max(trials, len(messages)))[:trials]:
        message = messages[turn % len(messages)]
        found, _ = program.run(flip(message, rng.random()))
        assert isinstance(found, STOPPED) or found == program.expected, message


def test_every_message_is_checked():
    """Some party stops, and a client that does not has the right result."""
    program = small_program()
    messages = messages_of(program)
    # A party whose nodes in one level of a tree are all even does not use its correction.
    corrections = {
        (way, number) for way, number in messages if len(program.sent[way][number]) == 16
    }
    for message in messages:
        found, served = program.run(flip(message, None))
        assert isinstance(found, STOPPED) or found == program.expected, message
        if message not in corrections:
            assert isinstance(found, STOPPED) or isinstance(served, STOPPED), message


def test_the_tree_is_checked_where_nothing_reads_it():
    """A wrong last correction spoils only the writable copy, which this run never uses again."""
    program = Program([1], [7], index_bits=2, bits=8, period=1)
    program.run()
    last = max(n for n, payload in enumerate(program.sent[True][:-10]) if len(payload) == 16)

    def alter(to_server, number, payload):
        payload[0] ^= number == last  # in both directions, so that the parties still agree

    for ending in program.run(alter):
        assert isinstance(ending, _kernels.CheatingError) and "MACs" in str(ending)


def test_a_wrong_circuit_is_caught():
    """The client's circuit has no say in the value of a wire, so only the MACs can tell."""
    program = small_program()
    program.run()
    garbled = [n for n, payload in enumerate(program.sent[True]) if len(payload) > 2**18]

    def alter(to_server, number, payload):
        if (to_server, number) == (True, garbled[0]):
            # The high words of the last gates' tables.
            payload[-1024 + 8 :: 16] = bytes(byte ^ 1 for byte in payload[-1024 + 8 :: 16])

    for ending in program.run(alter):
        assert isinstance(ending, _kernels.CheatingError) and "MACs" in str(ending)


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

    for ending in program.run(alter):
        assert isinstance(ending, _kernels.CheatingError) and "MACs" in str(ending)


# The entry's factor, if its check joined the shares' sum, or if the two sums were added at the end.
@pytest.mark.parametrize("factor", [None, 3080, 3082])
def test_a_party_that_feeds_in_a_wrong_share_of_an_entry_is_caught(factor):
    """The server's unit vector is odd, so one error in all rows of its copy enters its share.

    It then authenticates that share properly, and only the entry's own MAC disagrees. It may also
    try to pay for the error in the check.
    """
    program = Program([3], [9], index_bits=6, bits=8, period=1)
    program.run()
    toss, check = (len(program.sent[True]) - back for back in (12, 9))

    def alter(to_server, number, payload):
        if to_server and len(payload) == 16 * 2**6:
            for row in range(2**6):
                add_word(payload, 0x42, 16 * row)
        if factor and number == check:
            add_word(payload, field_product(tossed_factor(program, toss, factor), 0x42))

    for ending in program.run(alter):
        assert isinstance(ending, _kernels.CheatingError) and "MACs" in str(ending)


def test_the_results_are_opened_under_masks():
    program = Program([1] * 64, [0] * 64, index_bits=1, bits=64, period=64, share=0)
    program.run()
    up, down = (np.frombuffer(program.sent[way][-6], np.uint64) for way in (True, False))
    assert np.unique(up ^ down).size == 64


def test_other_choices_in_some_columns_fail_the_check_of_the_ots():
    def alter(to_server, number, payload):
        if (to_server, number) == (True, 3):
            for column in range(64, 128):
                payload[column * len(payload) // 128] ^= 1

    _, served = small_program().run(alter)
    assert isinstance(served, _kernels.CheatingError) and "OTs" in str(served)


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
    for program in programs:
        program.run()
    sizes = [{way: list(map(len, sent)) for way, sent in p.sent.items()} for p in programs]
    assert sizes[0] == sizes[1] == sizes[2]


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
