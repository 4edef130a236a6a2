"""Circuits, arrays and tables under dual execution. test_active_memory.py has the rest."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
from obliq import InputError, _kernels
from obliq.runtime.ram.circuit import Builder, Circuit
from obliq.runtime.ram.matching import Matching
from obliq.runtime.ram.party import Party, fields, run_both
from obliq.runtime.ram.scrypt import Scrypt
from obliq.runtime.ram.search import Search

from .altering_relay import (
    CHECK_MESSAGES,
    SETUP_MESSAGES,
    Relayed,
    assert_each_is_checked,
    assert_flipped_bits_stop_or_change_nothing,
    assert_the_macs_fail,
    flip,
)
from .test_privacy import assert_uniform, recurring_pieces


def given(party, owner, value, bits):
    return party.input(owner, value if party.role == owner else None, bits)


def revealed(program):
    """`program` takes a party, and returns wires."""

    def play(party):
        return party.reveal(program(party))

    return run_both(play, play)[0]


def random_circuit(rng, width, count):
    """Also returns its function. It has constants, repeated operands and unused gates."""
    gates = [
        (rng.randrange(2), rng.randrange(wires), rng.randrange(max(0, wires - 40), wires))
        for wires in range(2 + width, 2 + width + count)
    ]
    outputs = [0, 1, 2, 2, *rng.choices(range(2 + width + count), k=width - 4)]

    def plain(value):
        bits = [0, 1, *fields(value, 1, width)]
        for is_and, a, b in gates:
            bits.append(bits[a] & bits[b] if is_and else bits[a] ^ bits[b])
        return sum(bits[wire] << place for place, wire in enumerate(outputs))

    numbers = [number for gate in gates for number in gate]
    return Circuit(_kernels.Circuit(width, numbers, outputs), (width,), (width,)), plain


def test_random_circuits_feed_each_other(instruction_set):
    rng, width = random.Random(0), 200
    steps = [
        (*random_circuit(rng, width, count), rng.getrandbits(width), owner)
        for count in (0, 1, 50, 3000)
        for owner in ("client", "server")
    ]

    def program(party):
        states = party.constant(0, width)
        for circuit, _, value, owner in steps:
            states += party.evaluate(circuit, states[-width:] ^ given(party, owner, value, width))[
                0
            ]
        return states

    expected = [0]
    for _, plain, value, _ in steps:
        expected.append(plain(expected[-1] ^ value))
    assert fields(revealed(program), width, len(expected)) == expected


def test_the_arithmetic_of_a_builder():
    b = Builder(3, 3)
    x, y = b.inputs
    circuit = b.finish(b.add(x, y), [b.less(x, y), b.equal(x, y), b.either(x[0], y[0])])
    pairs = [(x, y) for x in range(8) for y in range(8)]

    def program(party):
        results = party.constant(0, 0)
        for x, y in pairs:
            total, flags = party.evaluate(
                circuit, given(party, "client", x, 3), party.constant(y, 3)
            )
            results += total + flags
        return results

    expected = [(x + y) % 8 + 8 * (x < y) + 16 * (x == y) + 32 * ((x | y) & 1) for x, y in pairs]
    assert fields(revealed(program), 6, len(pairs)) == expected


@pytest.mark.parametrize(
    ("index_bits", "bits", "period"),
    [(0, 1, 0), (0, 9, 1), (3, 130, 0), (9, 64, 0), (2, 130, 2), (4, 7, 40), (13, 65, None)],
)
def test_an_array_keeps_its_first_contents_and_all_writes(index_bits, bits, period):
    rng, size = random.Random(index_bits), 2**index_bits
    places = [0, size - 1, rng.randrange(size), rng.randrange(size)]
    kinds = ["store"] * 3 + ["write", "write", "write", "read"] * 7 + ["store", "read", "write"]
    steps = [(kind, rng.choice(places), rng.getrandbits(bits)) for kind in kinds]

    def program(party):
        array, read = party.array(index_bits, bits, period), party.constant(0, 0)
        for kind, place, value in steps:
            new = given(party, "server", value, bits)
            if kind == "store":
                array.store(place, new)
                continue
            read += array.read(given(party, "client", place, index_bits))
            if kind == "write":
                array.write_back(new)
        return read + array.load(0, min(size, 8)) + array.load(size - 1, 1)

    plain, expected = [0] * size, []
    for kind, place, value in steps:
        expected += [] if kind == "store" else [plain[place]]
        plain[place] = plain[place] if kind == "read" else value
    expected += plain[:8] + plain[-1:]
    assert fields(revealed(program), bits, len(expected)) == expected


@pytest.mark.parametrize(
    ("owner", "index_bits", "bits"),
    [
        ("server", 0, 64),
        ("client", 5, 3),
        ("client", 12, 5),
        ("server", 14, 17),
        ("server", 18, 64),
    ],
)
def test_a_table_gives_its_owners_entries(owner, index_bits, bits):
    rng = np.random.default_rng(index_bits)
    entries = rng.integers(0, 2**bits, 2**index_bits, np.uint64)
    places = [0, entries.size - 1, *rng.integers(0, entries.size, 12).tolist()]

    def program(party):
        table = party.table(owner, entries if party.role == owner else None, index_bits, bits)
        read = (table.read(given(party, "client", place, index_bits)) for place in places)
        return sum(read, party.constant(0, 0))

    assert fields(revealed(program), bits, len(places)) == entries[places].tolist()


@pytest.mark.parametrize(("index_bits", "bits"), [(0, 8), (2, 16), (1, 128)])
def test_the_kernels_table_may_be_shorter_or_wider_than_a_party_asks_for(index_bits, bits):
    entries = random.Random(0).randbytes(bits // 8 << index_bits)

    def program(party):
        own = entries if party.role == "server" else b""
        table = _kernels.CheckedTable(party._steps, True, own, index_bits, bits)
        read = (table.read(party.constant(place, index_bits)) for place in range(2**index_bits))
        return sum(read, party.constant(0, 0))

    assert revealed(program) == int.from_bytes(entries, "little")


def test_a_long_run_folds_its_checks_on_the_way():
    """Each loaded word leaves a check, and a wrong one before the fold still stops the run."""

    class Loads(Relayed):
        def play(self, end, server):
            party = Party(end, "server" if server else "client")
            party.array(16, 1, period=1).load(0, 2**16)
            return party.reveal(party.constant(1, 1))

    program = Loads()
    assert program.run() == (1, None)
    shares = SETUP_MESSAGES + 2
    assert [len(payload) for payload in program.sent[True][shares:][:2]] == [2**16 // 8, 48]
    assert_the_macs_fail(program.run(flip((True, shares), 0.5)))


def _adder():
    b = Builder(32, 32)
    return b.finish(b.add(*b.inputs))


class Program(Relayed):
    """Adds an entry of the server's table to one of a scanned array, and reads that again."""

    ADDER = _adder()

    def __init__(self, place=0xA52, entry=0x01020304, first=0x0F0F0F0F, turns=1):
        self.place, self.entries, self.first, self.turns = place, entry, first, turns
        self.expected = (first + turns * entry) % 2**32

    def play(self, end, server):
        party = Party(end, "server" if server else "client")
        entries = np.full(2**12, self.entries, np.uint64) if server else None
        table, array = party.table("server", entries, 12, 32), party.array(4, 32)
        array.store(0, given(party, "client", self.first.to_bytes(4, "little") * 16, 16 * 32))
        place = given(party, "client", self.place, 12)
        for _ in range(self.turns):
            array.write_back(*party.evaluate(self.ADDER, table.read(place), array.read(place[:4])))
        return party.reveal(array.read(place[:4]))


def test_every_message_is_checked():
    """Those of the set-up and of the last check are left to the memory's test."""
    program = Program()
    messages = program.messages(SETUP_MESSAGES)
    end = len(program.sent[True]) - 1 - 2 * CHECK_MESSAGES
    assert program.run() == (program.expected, None)
    # A correction of a tree or of a write counts only for one colour of a node or a label.
    unused = {message for message, length in messages.items() if length in (16, 16 * 16)}
    assert_each_is_checked(program, [(way, n) for way, n in messages if n < end], unused)


@pytest.mark.parametrize("trials", [10, pytest.param(1500, marks=pytest.mark.slow)])
def test_one_flipped_bit_stops_the_run_or_changes_nothing(trials):
    program = Program()
    messages = list(program.messages(SETUP_MESSAGES))
    assert_flipped_bits_stop_or_change_nothing(program, messages, trials)


class LoneRead(Relayed):
    """Reads three words of a copied array's first contents. No write checks that read's tree."""

    INDEX_BITS, BITS = 3, 130
    CONTENTS = random.Random(0).getrandbits(BITS << INDEX_BITS)

    def __init__(self, place):
        self.place = place
        self.expected = fields(self.CONTENTS, self.BITS, 2**self.INDEX_BITS)[place]

    def play(self, end, server):
        party = Party(end, "server" if server else "client")
        array = party.array(self.INDEX_BITS, self.BITS, period=2)
        array.store(0, given(party, "server", self.CONTENTS, self.BITS << self.INDEX_BITS))
        return party.reveal(array.read(given(party, "client", self.place, self.INDEX_BITS)))


@pytest.mark.parametrize("level", range(LoneRead.INDEX_BITS))
def test_a_wrong_tree_of_a_lone_read_stops_the_run_or_changes_nothing(level):
    program = LoneRead(place=5)
    assert program.run() == (program.expected, None)
    corrections = [
        number
        for number, payload in enumerate(program.sent[True][: -1 - 2 * CHECK_MESSAGES])
        if number >= SETUP_MESSAGES and len(payload) == 16
    ]
    assert len(corrections) == program.INDEX_BITS

    def altered(byte):
        def alter(to_server, number, payload):
            if number == corrections[level]:  # in both directions, so that the parties still agree
                payload[byte] ^= 1

        return program.run(alter)

    in_parity, in_mac = altered(0), altered(8)
    for found, _ in (in_parity, in_mac):
        assert isinstance(found, _kernels.CheatingError) or found == program.expected
    # Higher up, the leaves may be right by chance. Here the parties would read the next entry.
    if level == program.INDEX_BITS - 1:
        assert_the_macs_fail(in_parity)


class Unlike(Relayed):
    """A party that follows the protocol, but with other steps of the same size than its peer's."""

    def __init__(self, steps, cheater):
        self.steps, self.cheater = steps, cheater

    def play(self, end, server):
        party = Party(end, "server" if server else "client")
        return party.reveal(self.steps(party, cheats=party.role == self.cheater))


def another_circuit(party, cheats):
    b = Builder(8, 8)
    x, y = b.inputs
    circuit = b.finish(list(map(b.both, x, x[::-1] if cheats else y)))
    values = given(party, "client", 0xFF, 8), given(party, "server", 0x0F, 8)
    return party.evaluate(circuit, *values)[0]


def other_first_contents(party, cheats):
    """Its share and its input fit each other, and only the MAC of the entry disagrees."""
    array = party.array(2, 8)
    array.store(0, party.constant(0x42424242 if cheats else 0, 32))
    array.read(given(party, "client", 2, 2))
    return party.constant(1, 1)


def another_row_of_a_table(party, cheats):
    entries = np.arange(2**12, dtype=np.uint64) if party.role == "server" else None
    table = party.table("server", entries, 12, 64)
    table.read(given(party, "client", 77, 12) ^ party.constant(2**10 * cheats, 12))
    return party.constant(1, 1)


@pytest.mark.parametrize("cheater", ["client", "server"])
@pytest.mark.parametrize("steps", [another_circuit, other_first_contents, another_row_of_a_table])
def test_a_cheater_is_caught_before_anything_is_opened(steps, cheater):
    honest, cheating = Unlike(steps, None), Unlike(steps, cheater)
    assert isinstance(honest.run()[0], int)
    assert_the_macs_fail(cheating.run())
    for way, sent in cheating.sent.items():
        assert len(sent) == len(honest.sent[way]) - 1 - CHECK_MESSAGES


def test_sizes_and_order_do_not_depend_on_the_secrets():
    ones = 2**32 - 1
    assert Program(0, 0, 0).sizes() == Program(2**12 - 1, ones, ones).sizes() == Program().sizes()


@pytest.mark.parametrize("ones", [0, 2**32 - 1], ids=["zeros", "ones"])
def test_payloads_are_uniform_and_never_recur(ones):
    program, payloads = Program(ones % 2**12, ones, ones, turns=30), []
    for _ in range(2):
        program.run()
        payloads += [p for sent in program.sent.values() for p in sent[SETUP_MESSAGES:]]
    assert recurring_pieces([SimpleNamespace(payloads=lambda: payloads)]) == 0
    # A tree's corrections, a write, a scan, the adder, and the table.
    for size in (16, 16 * 16, 15 * 32 + 16 * 16, 31 * 32, 4 * 2**12):
        assert_uniform(np.frombuffer(b"".join(p for p in payloads if len(p) == size), np.uint8))


@pytest.mark.parametrize("owner", ["client", "server"])
def test_an_input_is_masked(owner):
    program = Unlike(lambda party, cheats: given(party, owner, 0, 2**16)[:1], None)
    program.run()
    masked = program.sent[owner == "client"][SETUP_MESSAGES + 1]
    assert len(masked) == 2**16 // 8
    assert_uniform(np.frombuffer(masked, np.uint8))


class Application(Relayed):
    def __init__(self, program, client, server):
        self.program, self.secrets = program, {False: client, True: server}

    def play(self, end, server):
        return self.program.run(
            Party(end, "server" if server else "client"), **self.secrets[server]
        )


def searches():
    program = Search(2, 5)
    for keys, numbers in (([0, 0], [0] * 5), ([7, 2**64 - 1], [1, 3, 7, 8, 9])):
        yield Application(program, {"keys": keys}, {"numbers": np.array(numbers, np.uint64)})


def matchings():
    """The first ends after two proposals, and the second takes three."""
    program, receivers = Matching(2, 2), np.array([[1, 0], [0, 1]])
    for proposers in ([[0, 1], [1, 0]], [[0, 1], [0, 1]]):
        yield Application(program, {"proposers": np.array(proposers)}, {"receivers": receivers})


def derivations():
    program, public = Scrypt(2, 1), {"lengths": (2, 2, 32)}
    for secret in (b"\0\0", b"ab"):
        yield Application(program, public | {"password": secret}, public | {"salt": secret})


@pytest.mark.parametrize("pair", [searches, matchings, derivations])
def test_a_ram_program_has_fixed_sizes_and_gives_no_altered_result(pair):
    first, second = pair()
    assert first.sizes() == second.sizes()
    second.expected, _ = second.run()
    assert_flipped_bits_stop_or_change_nothing(second, list(second.messages(SETUP_MESSAGES)), 4)


def test_each_step_moves_what_its_header_says():
    once, twice = (Program(turns=turns).sizes()[True] for turns in (1, 2))
    table = [16] * 10 + [128 // 8, 32 * (5760 + 96)]
    scan = [32 * 15 + 16 * 16, 32 // 8]
    turn = [*table, *scan, 32 * 31, 16 * 16]
    end = len(once) - len(scan) - 2 - 2 * CHECK_MESSAGES
    assert once[end - len(turn) : end] == turn
    assert twice == once[:end] + turn + once[end:]


@pytest.mark.parametrize(
    ("inputs", "gates", "outputs", "message"),
    [
        (1, [1, 2], [], "three numbers"),
        (1, [2, 2, 2], [], "gate 0 is no XOR or AND"),
        (1, [0, 2, 2, 1, 4, 2], [], "gate 1 is no XOR or AND of earlier wires"),
        (1, [0, 2, 2], [4], "an output is no wire"),
        (2**40, [], [], "split it"),
    ],
)
def test_a_malformed_circuit_is_refused(inputs, gates, outputs, message):
    with pytest.raises(_kernels.PlanError, match=message):
        _kernels.Circuit(inputs, gates, outputs)


def write_twice(party):
    array = party.array(1, 1, period=4)
    value = array.read(party.constant(0, 1))
    array.write_back(value)
    array.write_back(value)


def go_on_after_the_results(party):
    party.reveal(party.constant(0, 1))
    party.constant(0, 1)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (write_twice, "a read of its own"),
        (go_on_after_the_results, "has revealed its results"),
        (lambda p: p.array(2, 8).read(p.constant(0, 3)), "an address has 2 wires here, not 3"),
        (lambda p: p.array(2, 8).store(3, p.constant(0, 16)), "ends after 4 entries"),
        (lambda p: p.array(2, 8).store(0, p.constant(0, 9)), "no whole entries"),
        (lambda p: p.array(2, 8).load(2**63, 2**63), "ends after 4 entries"),
        (lambda p: p.array(24, 65), "words of 64 at most"),
        (lambda p: p.array(14, 1, period=0), "give it a period"),
        (lambda p: p.table("server", None, 28, 64), "1 GiB at most"),
        (lambda p: p.table("client", np.array([0, 4], np.uint64), 1, 2), "numbers below 2"),
        (lambda p: p.table("client", np.array([0, -1]), 1, 2), "2 unsigned numbers"),
        (lambda p: p.input("server", None, 2**40), "split it"),
        (lambda p: p.input("server", 1, 1), "The server gives this input"),
        (lambda p: p.input("client", np.uint8(4), 2), "from 0 to 2"),
        (lambda p: p.input("client", b"ab", 8), "8 bits do not fill 2 bytes"),
        (lambda p: p.evaluate(Program.ADDER, p.constant(0, 64)), "takes values of"),
        (lambda p: p.constant(0, 1) ^ p.constant(0, 2), "as many wires"),
    ],
)
def test_a_wrong_step_is_refused(steps, message):
    with pytest.raises((_kernels.PlanError, InputError), match=message):
        run_both(steps, steps)


def test_steps_of_another_size_stop_the_run():
    program = Unlike(
        lambda party, cheats: given(party, "server", 0, 2**14 if cheats else 8), "server"
    )
    found, served = program.run()
    assert "does not fit" in str(found) and isinstance(served, _kernels.LinkError)
