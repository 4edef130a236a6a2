"""Binary search, stable matching and scrypt, between two parties under dual execution."""

import hashlib
import itertools
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from obliq import InputError, ObliqError
from obliq.bench import ram, run_bench
from obliq.errors import PeerError
from obliq.runtime.ram.matching import Matching
from obliq.runtime.ram.party import run_both
from obliq.runtime.ram.scrypt import Scrypt
from obliq.runtime.ram.search import Search
from obliq.runtime.ram.sha256 import Sha256

LARGEST = 2**64 - 1


def searched(keys, numbers):
    search = Search(len(keys), len(numbers))
    numbers = np.array(numbers, np.uint64)
    return run_both(partial(search.run, keys=keys), partial(search.run, numbers=numbers))


@pytest.mark.parametrize(
    "numbers",
    [[5], [0, LARGEST], [3, 3, 3, 3], [1, 2, 2, 2, 9], list(range(2, 3 * 9000, 3))],
    ids=["one", "ends", "equal", "five", "long"],
)
def test_a_search_counts_the_smaller_numbers(numbers):
    keys = [0, 1, 2, 3, 4, 5, 9, 10, 14000, 14001, numbers[-1], LARGEST]
    expected = [(sum(x < key for x in numbers), key in numbers) for key in keys]
    assert searched(keys, numbers)[0] == expected


class SearchOfZeros(Search):
    """A server whose tree, with its padding, does not fit its last number."""

    def _tree(self, party, numbers):
        return super()._tree(party, np.zeros_like(numbers))


@pytest.mark.parametrize("size", [5, 6])
def test_false_padding_cannot_count_more_numbers_than_there_are(size):
    client = partial(Search(1, size).run, keys=[7])
    server = partial(SearchOfZeros(1, size).run, numbers=np.full(size, 9, np.uint64))
    assert run_both(client, server)[0] == [(size, False)]


def test_unsorted_numbers_are_refused():
    with pytest.raises(ObliqError, match="ascending order"):
        searched([0], [2, 1])


def matched(proposers, receivers):
    matching = Matching(len(proposers), len(receivers))
    client = partial(matching.run, proposers=np.array(proposers))
    return run_both(client, partial(matching.run, receivers=np.array(receivers)))


def assert_stable(partners, proposers, receivers):
    """Nobody has two partners, and no two prefer each other to what they have."""
    taken = [partner for partner in partners if partner is not None]
    assert len(set(taken)) == len(taken)
    for p, r in itertools.product(range(len(proposers)), range(len(receivers))):
        own = partners.index(p) if p in taken else None
        wishes = [*proposers[p], None], [*receivers[r], None]
        assert not (
            wishes[0].index(r) < wishes[0].index(own)
            and wishes[1].index(p) < wishes[1].index(partners[r])
        )


@pytest.mark.parametrize(("n", "m"), [(1, 1), (2, 2), (5, 5), (8, 8), (3, 7), (7, 3), (4, 1)])
def test_the_matching_is_stable_and_the_proposers_best(n, m):
    rng = np.random.default_rng(n)
    proposers, receivers = (rng.random(shape).argsort(axis=1) for shape in ((n, m), (m, n)))
    partners, _ = matched(proposers, receivers)
    assert_stable(partners, proposers.tolist(), receivers.tolist())
    assert partners == ram.plain_matching(proposers, receivers)


def test_a_matching_has_steps_for_every_proposal():
    """With more proposers than receivers, and the last ones preferred, all but one are made."""
    assert matched([[0, 1]] * 4, [[3, 2, 1, 0]] * 2)[0] == [3, 2]


def test_an_order_that_names_someone_twice_is_refused():
    with pytest.raises(InputError, match="orders the numbers 0 to 1"):
        matched([[0, 0], [0, 1]], [[0, 1], [0, 1]])


def of_clients_bytes(function, data, length):
    def play(party):
        own = data if party.role == "client" else None
        return party.reveal(function(party, party.input("client", own, 8 * len(data))))

    return run_both(play, play)[0].to_bytes(length, "little")


def test_sha256_at_the_ends_of_its_padding():
    sha256, data, lengths = Sha256(), bytes(range(130)), (0, 3, 55, 56, 64, 119, 130)

    def digests(party, wires):
        return sum((sha256.digest(party, wires[: 8 * n]) for n in lengths), wires[:0])

    expected = b"".join(hashlib.sha256(data[:n]).digest() for n in lengths)
    assert of_clients_bytes(digests, data, len(expected)) == expected


def test_pbkdf2_of_rfc_7914_section_11():
    sha256 = Sha256()
    key = of_clients_bytes(lambda p, x: sha256.pbkdf2(p, x[:48], x[48:], 512), b"passwdsalt", 64)
    assert key.hex() == (
        "55ac046e56e3089fec1691c22544b605f94185216dde0465e68b9d57c20dacbc"
        "49ca9cccf179b645991664b39d77ef317c71b845b1e30bd509112041d3a19783"
    )


def test_ro_mix_of_rfc_7914_section_10():
    block = bytes.fromhex(
        "f7ce0b653d2d72a4108cf5abe912ffdd777616dbbb27a70e8204f3ae2d0f6fad"
        "89f68f4811d1e87bcc3bd7400a9ffd29094f0184639574f39ae5a1315217bcd7"
        "894991447213bb226c25b54da86370fbcd984380374666bb8ffcb5bf40c254b0"
        "67d27c51ce4ad5fed829c90b505a571b7f4d1cad6a523cda770e67bceaaf7e89"
    )
    assert of_clients_bytes(Scrypt(16, 1).ro_mix, block, 128).hex() == (
        "79ccc193629debca047f0b70604bf6b62ce3dd4a9626e355fafc6198e6ea2b46"
        "d58413673b99b029d665c357601fb426a0b2f4bba200ee9f0a43d19b571a9c71"
        "ef1142e65d5a266fddca832ce59faa7cac0b9cf1be2bffca300d01ee387619c4"
        "ae12fd4438f203a0e4e1c47ec314861f4e9087cb33396a6873e8f9d2539a4b8e"
    )


def derived(password, salt, n, r, p, length=64):
    run = partial(Scrypt(n, r, p).run, lengths=(len(password), len(salt), length))
    return run_both(partial(run, password=password), partial(run, salt=salt))[0]


def test_the_first_vector_of_rfc_7914_section_12():
    assert derived(b"", b"", 16, 1, 1).hex() == (
        "77d6576238657b203b19ca42c18a0497f16b4844e3074ae8dfdffa3fede21442"
        "fcd0069ded0948f8326a753a0fc81f17e8d3e0fb2e0d3628cf35e20c38d18906"
    )


@pytest.mark.slow
def test_the_second_vector_of_rfc_7914_section_12():
    assert derived(b"password", b"NaCl", 1024, 8, 16).hex() == (
        "fdbabe1c9d3472007856e7190d01e9fe7c6ad7cbc8237830e77376634b373162"
        "2eaf30d92e22a3886ff109279d9830dac727afb94a83ee6d8360cbdfa2cc0640"
    )


def test_a_long_password_with_several_blocks_and_lanes():
    password, salt = bytes(range(65)), b"NaCl"
    expected = hashlib.scrypt(password, salt=salt, n=4, r=3, p=2, dklen=33)
    assert derived(password, salt, 4, 3, 2, length=33) == expected


def send_a_table(party, owner):
    """It is larger than a socket's buffer, and nothing answers its last message."""
    party.table(owner, np.zeros(2**18, np.uint64) if party.role == owner else None, 18, 64)


@pytest.mark.parametrize("emulate", [None, "lan"])
@pytest.mark.parametrize("early", ["client", "server"])
def test_a_party_that_returns_early_releases_its_peer(early, emulate, monkeypatch):
    monkeypatch.setattr("obliq.runtime.ram.party._LOCAL_TIMEOUT", 10)

    def play(party):
        if party.role != early:
            party.input(early, None, 8)

    with pytest.raises(PeerError, match=r"closed|broke"):
        run_both(play, play, emulate)


@pytest.mark.parametrize("owner", ["client", "server"])
def test_the_last_message_arrives_after_its_sender_has_ended(owner):
    ended = []

    def play(party):
        send_a_table(party, owner)
        ended.append(party.role)

    run_both(play, play, "1000,10")
    assert sorted(ended) == ["client", "server"]


def test_a_bench_prints_the_papers_time():
    result = run_bench("matching", checked=True, count=8, table_size=8)
    assert (result["count"], result["paper_lan_seconds"]) == (8, 9.2)
    other = run_bench("search", checked=True, count=3, table_size=100)
    assert "paper_lan_seconds" not in other and "81.68 s" in other["paper"]
    assert "on its writable memory" in result["paper"]


def test_a_wrong_result_of_a_bench_is_an_error(monkeypatch):
    monkeypatch.setattr(ram, "plain_matching", lambda *_: [None, None])
    with pytest.raises(ObliqError, match="differs from the plain"):
        run_bench("matching", count=2)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("search", {"table_size": 2**40}, "--table-size"),
        ("matching", {"count": 10**6}, "--count"),
        ("scrypt", {"table_size": 100}, "power of two"),
        ("scrypt", {"count": 33}, "--count"),
    ],
)
def test_bad_options(name, options, message):
    with pytest.raises(InputError, match=message):
        run_bench(name, **options)


def test_the_program_of_the_design_page_runs():
    page = (Path(__file__).parents[2] / "docs/design/active.md").read_text()
    names = {}
    exec(page.split("## RAM programs")[1].split("```python")[1].split("```")[0], names)
    assert names["bill"] == 3 * (10 + 4000)
