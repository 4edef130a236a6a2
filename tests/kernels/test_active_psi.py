"""The kernels of the actively secure intersection and of that with two servers.

A relay between the parties keeps each message, and may alter one.
"""

import hashlib
import math
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from obliq import _kernels
from obliq.hashing import digests

from .parties import HEADER_BYTES
from .test_privacy import assert_uniform, recurring_pieces

STOPPED = (_kernels.CheatingError, _kernels.LinkError)
UP, DOWN = True, False
# With this many items, the client's cells outnumber the VOLEs that come straight from COTs.
LONG = 42_000
SETUP_ROUNDS = 3


@cache
def items(start, stop):
    return digests(map(str, range(start, stop)))


def unaltered(sent, way, payload):
    pass


def relayed(client, server, alter=unaltered):
    """Return what the client and the server ended with, and the payloads that each way sent."""
    (client_end, near), (far, server_end) = socket.socketpair(), socket.socketpair()
    sent = {UP: [], DOWN: []}

    def forward(source, target, way):
        with suppress(OSError), source.makefile("rb") as stream:
            while len(head := stream.read(HEADER_BYTES)) == HEADER_BYTES:
                sent[way].append(stream.read(int.from_bytes(head[:6], "little")))
                payload = bytearray(sent[way][-1])
                alter(sent, way, payload)
                target.sendall(head + payload)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def play(end, party):
        try:
            return party(_kernels.SetChannel(end.fileno(), timeout=60, phase_timeout=60))
        except STOPPED as error:
            return error
        finally:
            end.shutdown(socket.SHUT_RDWR)

    relays = [
        threading.Thread(target=forward, args=a) for a in ((near, far, UP), (far, near, DOWN))
    ]
    with client_end, near, far, server_end, ThreadPoolExecutor(1) as pool:
        for relay in relays:
            relay.start()
        served = pool.submit(play, server_end, server)
        endings = play(client_end, client), served.result()
        for relay in relays:
            relay.join()
    return SimpleNamespace(found=endings[0], served=endings[1], sent=sent)


def intersect(asked, served, epsilon=0, alter=unaltered):
    def party(own, other, server):
        def play(channel):
            channel.setup(server=server)
            channel.intersect(own, len(other), epsilon)
            return None if server else list(channel.matches())

        return play

    return relayed(party(asked, served, False), party(served, asked, True), alter)


def plainly(asked, served):
    keys = {row.tobytes() for row in served}
    return [row.tobytes() in keys for row in asked]


def flip(way, number, place):
    """Flips the bit at this fraction of one message."""

    def alter(sent, own_way, payload):
        if (own_way, len(sent[own_way]) - 1) == (way, number):
            bit = int(place * 8 * len(payload))
            payload[bit // 8] ^= 1 << bit % 8

    return alter


def messages_of(run):
    return [(way, n) for way, sent in run.sent.items() for n, payload in enumerate(sent) if payload]


def sizes_of(run):
    return {way: list(map(len, sent)) for way, sent in run.sent.items()}


@pytest.fixture(scope="module")
def long_run():
    return intersect(items(0, LONG), items(LONG // 2, LONG + 999))


@pytest.mark.parametrize(
    ("asked", "served", "epsilon"),
    [
        ((0, 1), (0, 1), 0),
        ((0, 1), (1, 2), 1),
        ((0, 256), (0, 256), 16),
        ((0, 257), (256, 258), 0),
        ((5, 8), (6, 2000), 0),
        ((0, 3000), (1000, 3500), 0.01),
        ((0, 3000), (1000, 3500), 2),
    ],
)
def test_an_honest_run(asked, served, epsilon):
    run = intersect(items(*asked), items(*served), epsilon)
    assert (run.found, run.served) == (plainly(items(*asked), items(*served)), None)


def test_a_run_with_an_extension(long_run):
    assert long_run.found == [False] * (LONG // 2) + [True] * (LONG // 2)
    assert len(long_run.sent[UP]) == SETUP_ROUNDS + 3 + 5 + 4


def test_each_instruction_set_agrees(instruction_set):
    assert intersect(items(0, 40), items(30, 70)).found == [False] * 30 + [True] * 10


@pytest.mark.parametrize("trials", [3, pytest.param(60, marks=pytest.mark.slow)])
def test_one_flipped_bit_stops_the_run_or_changes_nothing(trials):
    asked, served, random = items(0, 20), items(10, 30), np.random.default_rng(trials)
    messages = messages_of(intersect(asked, served, 1))
    assert len(messages) == 2 * SETUP_ROUNDS + 4
    for way, number in messages:
        for place in random.random(trials):
            run = intersect(asked, served, 1, flip(way, number, place))
            # Only the set-up has parts that this protocol never uses.
            is_harmless = number < SETUP_ROUNDS and run.found == plainly(asked, served)
            assert isinstance(run.found, STOPPED) or is_harmless, (way, number, place)


# From the end: the trees, the challenge with the masked noise, and the server's proof.
@pytest.mark.parametrize(
    ("way", "back", "place"), [(DOWN, 5, 0.5), (DOWN, 5, 0.9999), (UP, 4, 0.9), (DOWN, 3, 0)]
)
def test_wrong_trees_are_caught_before_the_client_sends_its_cells(long_run, way, back, place):
    rounds = len(long_run.sent[UP])
    run = intersect(items(0, LONG), items(0, 1), alter=flip(way, rounds - back, place))
    assert isinstance(run.found, _kernels.CheatingError) and "trees" in str(run.found)
    assert len(run.sent[UP]) == rounds - 2


def test_inconsistent_ots_get_no_tags():
    run = intersect(items(0, 20), items(0, 20), alter=flip(UP, SETUP_ROUNDS + 1, 0.5))
    assert "inconsistent" in str(run.served)
    assert not any(run.sent[DOWN][SETUP_ROUNDS:])


@pytest.mark.parametrize(("count", "cells"), [(1, 43), (20, 62), (257, 536)])
def test_the_cells_of_a_small_set_are_as_documented(count, cells):
    assert len(intersect(items(0, count), items(0, 1)).sent[UP][-2]) == 16 * cells


# A bin of 20 items has 42 to 62 cells.
@pytest.mark.parametrize("size", [0, 41, 63, 513, 2**16 - 1])
def test_a_client_cannot_take_more_cells(size):
    def alter(sent, way, payload):
        if (way, len(sent[way]) - 1) == (UP, SETUP_ROUNDS):
            payload[16:18] = size.to_bytes(2, "little")

    run = intersect(items(0, 20), items(0, 20), 1, alter)
    assert isinstance(run.served, _kernels.CheatingError) and "sizes" in str(run.served)


def with_new_receipt(change_cells, change_tags):
    """A cheater, who can make the receipt fit its own messages."""

    def alter(sent, way, payload):
        if len(sent[way]) == SETUP_ROUNDS + 3 and way == UP:
            change_cells(payload)
        if len(sent[way]) == SETUP_ROUNDS + 4 and way == DOWN:
            change_tags(payload)
            receipt = bytes(32)
            for message in (sent[UP][SETUP_ROUNDS], sent[UP][SETUP_ROUNDS + 2], payload[:-32]):
                receipt = hashlib.blake2b(receipt + message, digest_size=32).digest()
            payload[-32:] = receipt

    return alter


def test_a_server_that_changes_a_tag_has_only_dropped_an_item():
    def change_tag(payload):
        payload[15] ^= 1

    run = intersect(items(0, 40), items(0, 20), alter=with_new_receipt(len, change_tag))
    assert (sum(run.found[:20]), sum(run.found[20:])) == (19, 0)


def test_a_client_that_changes_its_cells_loses_the_items_that_read_them():
    def change_cell(payload):
        payload[0] ^= 1

    run = intersect(items(0, 200), items(0, 100), alter=with_new_receipt(change_cell, len))
    # Each item reads that cell with probability 1/2, so this fails once in 2^37 runs.
    assert 16 < sum(run.found[:100]) < 84
    assert not any(run.found[100:])


def test_sizes_do_not_depend_on_the_items():
    pairs = [((0, 700), (0, 600)), ((0, 700), (700, 1300)), ((900, 1600), (1000, 1600))]
    first, *others = (sizes_of(intersect(items(*a), items(*b))) for a, b in pairs)
    assert others == [first, first]


def test_payloads_are_uniform_and_never_recur(long_run):
    """Unmasked, nearly half of the cells would be 0; and tags without a new key would repeat."""
    again = intersect(items(0, 1000), items(LONG // 2, LONG + 999))
    payloads = [p for run in (long_run, again) for sent in run.sent.values() for p in sent[-7:]]
    assert recurring_pieces([SimpleNamespace(payloads=lambda: payloads)]) == 0
    for message in (long_run.sent[UP][-2], long_run.sent[DOWN][-1], long_run.sent[DOWN][-5]):
        assert_uniform(np.frombuffer(message, np.uint8))


def test_the_tags_come_in_their_own_order(long_run):
    tags = long_run.sent[DOWN][-1][:-32]
    numbers = [int.from_bytes(tags[at : at + 16], "little") for at in range(0, len(tags), 16)]
    assert numbers == sorted(set(numbers))


def opening_of(asked, epsilon):
    """What a client sends to a peer that leaves after the client's first message."""
    has_opened = threading.Event()

    def client(channel):
        channel.setup(server=False)
        channel.intersect(asked, 1, epsilon)

    def server(channel):
        channel.setup(server=True)
        has_opened.wait(60)

    def note(sent, way, payload):
        if len(sent[UP]) > SETUP_ROUNDS:
            has_opened.set()

    return relayed(client, server, note).sent


def encrypt(key, blocks):
    cipher = Cipher(algorithms.AES(np.asarray(key, "<u8").tobytes()), modes.ECB()).encryptor()
    return np.frombuffer(cipher.update(np.asarray(blocks, "<u8").tobytes()), "<u8").reshape(-1, 2)


def loads_of(asked, sent, bits):
    """Of 2^bits bins, under the hash that follows from the public messages."""

    def block_of(message, size):
        return np.frombuffer(hashlib.blake2b(message, digest_size=size).digest()[:16], "<u8")

    transcript = block_of(b"".join(sorted(b"".join(each[:2]) for each in sent.values())), 32)
    salted = encrypt(transcript, [0, 2]).tobytes() + sent[UP][SETUP_ROUNDS][:16]
    key = encrypt(block_of(salted, 16), [1, 0])[0] ^ np.array([16, 0], np.uint64)
    low, high = asked.view("<u8").T
    mixed = np.stack([high, low ^ high], axis=1)
    bins = (encrypt(key, mixed) ^ mixed)[:, 1] >> np.uint64(64 - bits)
    return np.bincount(bins.astype(np.int64))


@pytest.mark.parametrize("epsilon", [1, 4])
def test_each_size_is_the_load_with_the_noise_of_half_of_epsilon(epsilon):
    bins = 2**12
    asked = np.random.default_rng(0).integers(-(2**15), 2**15, (256 * bins, 8), np.int16)
    failure, decay = 2**-40 / 3 / bins, math.exp(-epsilon / 2)
    margin = math.ceil(-math.log(failure) * 2 / epsilon) + math.ceil(-math.log2(failure))
    noises = []
    for sent in (opening_of(asked, epsilon), opening_of(asked, epsilon)):
        sizes = np.frombuffer(sent[UP][SETUP_ROUNDS][16:], "<u2")
        noises.append(sizes - loads_of(asked, sent, 12) - margin)
    assert (noises[0] != noises[1]).any()
    for value in range(-4, 5):
        expected = 2 * bins * (1 - decay) / (1 + decay) * decay ** abs(value)
        assert abs(np.sum(np.equal(noises, value)) - expected) < 7 * math.sqrt(expected) + 10


def test_a_setup_serves_one_run():
    def party(server):
        def play(channel):
            channel.setup(server=server)
            with pytest.raises(_kernels.PlanError, match="whose run has ended"):
                channel.matches()
            channel.intersect(items(0, 1), 1, 0)
            with pytest.raises(_kernels.PlanError, match="needs a set-up"):
                channel.intersect(items(0, 1), 1, 0)

        return play

    assert relayed(party(False), party(True)).found is None


def ask_two(asked, tables, secrets=(b"k", b"k"), alter=unaltered):
    """Only the link to the first server is altered."""
    query, batches = _kernels.PirQuery(asked, len(tables[0])), -(-len(asked) // 1024)
    runs = [
        relayed(
            lambda channel, role=role: query.ask(channel, role),
            lambda channel, role=role: tables[role - 1].answer(
                channel, role, secrets[role - 1], batches
            ),
            alter if role == 1 else unaltered,
        )
        for role in (1, 2)
    ]
    if isinstance(runs[0].found, STOPPED):
        return runs[0].found, runs
    matches = query.matches()
    return matches and list(matches), runs


@cache
def table(start, stop):
    return _kernels.PirTable(items(start, stop))


@pytest.mark.parametrize(
    ("asked", "served"),
    [
        ((0, 1), (0, 1)),
        ((1, 2), (0, 1)),
        ((0, 1024), (0, 1024)),
        ((LONG - 999, LONG + 999), (0, LONG)),
    ],
)
def test_two_servers(asked, served):
    shuffled = _kernels.PirTable(np.random.default_rng(0).permutation(items(*served)))
    found, _ = ask_two(items(*asked), (table(*served), shuffled))
    assert found == plainly(items(*asked), items(*served))


def test_two_servers_on_each_instruction_set(instruction_set):
    assert ask_two(items(8, 12), [table(0, 10)] * 2)[0] == [True, True, False, False]


@pytest.mark.parametrize("half", [slice(0, 4), slice(4, 8)])
def test_two_servers_compare_all_128_bits(half):
    """About one in 20 of these items reads a cell that holds another."""
    alike = items(0, 4000).copy()
    alike[:, half] = 7
    found, _ = ask_two(alike[2976:], [_kernels.PirTable(alike[:3000])] * 2)
    assert found == [True] * 24 + [False] * 1000


def test_the_key_of_two_servers_meets_no_public_plaintext():
    """The last tag is the MAC of a fixed message, which starts from the digest's second block."""
    _, runs = ask_two(items(0, 1), [table(0, 1)] * 2)
    of_set = hashlib.blake2b(items(0, 1).tobytes(), digest_size=32).digest()
    keys = hashlib.blake2b(of_set + b"k", digest_size=32).digest()
    key, start = np.frombuffer(keys, "<u8").reshape(2, 2)
    mac = encrypt(key, encrypt(key, start ^ np.array([0, 2], np.uint64)))
    assert runs[0].sent[DOWN][1][-40:-32] == mac.tobytes()[:8]


def test_servers_with_other_sets_or_secrets_give_no_result():
    assert ask_two(items(0, 5), (table(0, 10), table(1, 11)))[0] is None
    assert ask_two(items(0, 5), [table(0, 10)] * 2, secrets=(b"k", b"l"))[0] is None


@pytest.mark.parametrize("place", [0, 0.5, 0.99999])
@pytest.mark.parametrize("message", [(UP, 0), (DOWN, 1)])
def test_a_flipped_bit_to_or_from_one_of_two_servers_stops_the_query(message, place):
    found, _ = ask_two(items(0, 5), [table(0, 10)] * 2, alter=flip(*message, place))
    assert isinstance(found, _kernels.CheatingError)


def test_what_one_of_two_servers_sees_is_uniform():
    """With one item, nearly all slots point to cell 0."""
    tables = [table(0, LONG)] * 2
    runs = [ask_two(asked, tables)[1] for asked in (items(0, 1), items(0, 1), items(0, 1024))]
    assert len({str(sizes_of(run)) for pair in runs for run in pair}) == 1
    for server in (0, 1):
        requests = [pair[server].sent[UP][0] for pair in runs]
        assert recurring_pieces([SimpleNamespace(payloads=lambda own=requests: own)]) == 0
        assert_uniform(np.frombuffer(requests[0] + requests[1], np.uint8))


def test_the_client_sees_one_equal_tag_for_a_match_at_a_random_place():
    """A nearly empty cuckoo table has each item in its first part."""
    found, runs = ask_two(items(0, 1024), [table(0, 900)] * 2)
    first, second = (np.frombuffer(run.sent[DOWN][1][:-40], "<u8").reshape(-1, 3) for run in runs)
    assert (first == second).sum() == sum(found) == 900
    assert (first == second).sum(axis=0).min() > 200
    # Most cells that were read are 0, and still no two tags are alike.
    assert np.unique([first, second]).size == 2 * first.size - 900


@pytest.mark.parametrize(("asked", "served"), [(0, 1), (2**16 + 1, 1), (1, 0), (1, 2**24 + 1)])
def test_sizes_past_the_limits_of_two_servers(asked, served):
    with pytest.raises(_kernels.PlanError, match="two servers take"):
        _kernels.PirQuery(np.zeros((asked, 8), np.int16), served)
