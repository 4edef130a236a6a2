import itertools
import socket
import threading
import time
from contextlib import contextmanager

import numpy as np
import obliq
import pytest
from obliq import _kernels
from obliq.runtime import budget
from obliq.runtime.network import wire
from obliq.runtime.network.address import Address
from support import tiny
from support.backends import BACKENDS
from support.relay import Relay, inside
from support.servers import free_port, serving, wait_until


@contextmanager
def impostor(answer):
    """Answers a client's hello with those bytes."""

    def respond():
        with listener.accept()[0] as connection:
            connection.recv(1024)
            connection.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=respond, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def frame(kind, payload, length=None):
    return wire.HEADER.pack(wire.MAGIC, kind, length or len(payload)) + payload


TERMS = frame(wire.Kind.TERMS, b"auto")


def test_stats_count_every_byte_and_the_setup_once(server):
    with Relay(server.address) as relay, obliq.connect(relay.address) as session:
        results = [session.run(tiny.rows(seed=seed)) for seed in range(3)]
        counted = sum(phase["bytes"] for r in results for phase in r.stats.to_dict().values())
        assert relay.moved == counted
    assert [result.stats.setup.bytes > 0 for result in results] == [True, False, False]
    assert all(tiny.is_right(r.outputs["y"], tiny.rows(seed=i)) for i, r in enumerate(results))


def test_a_prepared_query_moves_only_its_online_phase(server):
    with Relay(server.address) as relay, obliq.connect(relay.address) as session:
        session.prepare(3)
        session.run(tiny.rows())
        for seed, prepared in [(1, True), (2, True), (3, False)]:
            before, x = relay.moved, tiny.rows(seed=seed)
            result = session.run(x)
            assert tiny.is_right(result.outputs["y"], x)
            assert (relay.moved - before == result.stats.online.bytes) == prepared


@pytest.mark.parametrize("count", [5, 70])
def test_queries_prepared_together_share_their_rounds(server, clean_stats, count):
    with Relay(server.address) as relay, obliq.connect(relay.address) as session:
        session.prepare(count)
        results = [session.run(tiny.rows(seed=seed)) for seed in range(count)]
        counted = sum(phase["bytes"] for r in results for phase in r.stats.to_dict().values())
        assert relay.moved == counted
    assert all(tiny.is_right(r.outputs["y"], tiny.rows(seed=i)) for i, r in enumerate(results))
    assert results[0].stats.offline.rounds <= clean_stats.offline.rounds / 3
    assert results[0].stats.offline.bytes <= clean_stats.offline.bytes


@pytest.mark.parametrize("backend", BACKENDS)
def test_queries_prepared_together_share_no_mask(mlp_program, backend):
    with (
        serving(mlp_program, ot=backend) as server,
        Relay(server.address) as relay,
        obliq.connect(relay.address) as session,
    ):
        session.prepare(4)
        stats = [session.run(tiny.rows()).stats for _ in range(4)]
        counted = sum(phase["bytes"] for each in stats for phase in each.to_dict().values())
        assert relay.moved == counted
    run = frame(wire.Kind.RUN, b"", wire.RUN_REQUEST.size)
    parts = relay.to_server.split(run)[1:]
    sent = [np.frombuffer(part[wire.RUN_REQUEST.size :], np.uint8) for part in parts]
    assert len(sent) == 4
    # Headers are equal; of the rest, one byte in 256 is.
    fixed = np.all(np.equal(sent, sent[0]), axis=0)
    assert fixed.mean() < 0.6
    for first, second in itertools.combinations(sent, 2):
        assert np.mean(first[~fixed] == second[~fixed]) < 0.15


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_client_follows_the_servers_ot_back_end(mlp_program, clean_stats, backend):
    with serving(mlp_program, ot=backend) as server, obliq.connect(server.address) as session:
        assert session.ot == backend
        session.prepare(2)
        for seed in range(3):
            result = session.run(tiny.rows(seed=seed))
            assert tiny.is_right(result.outputs["y"], tiny.rows(seed=seed))
    assert (result.stats.offline.bytes == clean_stats.offline.bytes) == (backend == "softspoken")


def test_parties_that_disagree_on_the_ot_back_end_say_so(mlp_program, monkeypatch, still_serves):
    with serving(mlp_program, ot="ferret") as server:
        with pytest.raises(obliq.PeerError, match="'ferret', not 'softspoken'"):
            obliq.connect(server.address, ot="softspoken")
        still_serves(server.address, ot="ferret")
        monkeypatch.setattr(_kernels, "OT_BACKENDS", ["auto"])
        with pytest.raises(obliq.PeerError, match="this build of obliq lacks"):
            obliq.connect(server.address)


def test_a_server_that_drips_bytes_is_cut_off(server, clean_stats):
    def drip(relay, piece, to_server):
        if to_server:
            return piece
        for place in range(len(piece)):
            relay._ends[0].sendall(piece[place : place + 1])
            time.sleep(0.05)
        return b""

    with (
        Relay(server.address, drip, inside(clean_stats, "offline")) as relay,
        obliq.connect(relay.address, phase_timeout=1) as session,
        pytest.raises(obliq.PeerError, match=r"took over 1 s.*phase timeout"),
    ):
        session.run(tiny.rows())


def test_a_batch_reports_its_progress(server):
    fractions, x = [], tiny.rows(4)
    with obliq.connect(server.address) as session:
        session.progress = fractions.append
        assert tiny.is_right(session.run(x).outputs["y"], x)
    assert fractions == sorted(fractions)
    assert 0.75 <= fractions[-1] <= 1


def test_buckets_are_stocked_independently(text_bundle):
    with serving(obliq.load(text_bundle)) as server, obliq.connect(server.address) as session:
        session.prepare(1, tokens=5)
        for text in ["good", "bad bad bad film"]:
            logits = session.run(**session.tokenize(text)).outputs["logits"]
            np.testing.assert_allclose(logits, tiny.text_result(text), atol=tiny.TOLERANCE)
        assert session.labels == ("NO", "YES")
        wait_until(lambda: server.service.stock.used == 0)


def test_the_server_cannot_tell_a_range_error_from_a_result():
    seen = []
    with serving(tiny.gate_program()) as server:
        for first in (1.0, -1.0):
            with Relay(server.address) as relay, obliq.connect(relay.address) as session:
                if first > 0:
                    session.run([[first], [1.0], [1.0]])
                else:
                    with pytest.raises(obliq.RangeError):
                        session.run([[first], [1.0], [1.0]])
                assert session.run([[0.5]]).outputs["y"] == pytest.approx(1, abs=0.01)
            seen.append((len(relay.to_server), len(relay.to_client)))
    assert seen[0] == seen[1]


def test_bad_input_sends_nothing_and_keeps_the_stock(server):
    with Relay(server.address) as relay, obliq.connect(relay.address) as session:
        session.prepare(2)
        session.run(tiny.rows())
        before = relay.moved
        with pytest.raises(obliq.RangeError):
            session.run(np.concatenate([tiny.rows(), tiny.rows() * 1000]))
        assert session.run(tiny.rows()).stats.online.bytes == relay.moved - before


def test_the_stock_has_a_memory_limit(server, mlp_program):
    each = budget.query_bytes(mlp_program.plan)
    with obliq.connect(server.address, max_memory=2 * each) as session:
        session.prepare(1)
        with pytest.raises(obliq.InputError, match="room for 1 more"):
            session.prepare(2)
        session.run(tiny.rows())
        session.prepare(2)
    with (
        obliq.connect(server.address, max_memory=each - 1) as session,
        pytest.raises(obliq.PeerError, match="plan needs"),
    ):
        session.run(tiny.rows())


def test_the_plan_can_be_pinned(server, mlp_program, still_serves):
    still_serves(server.address, fingerprint=mlp_program.report().fingerprint)
    with pytest.raises(obliq.PeerError, match="another model"):
        obliq.connect(server.address, fingerprint="0" * 64)


def test_a_closed_session_says_so(server):
    with obliq.connect(server.address) as session:
        session.prepare(1)
    with pytest.raises(obliq.PeerError, match="closed"):
        session.run(tiny.rows())


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (b"", "gone"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "does not speak"),
        (frame(wire.Kind.TERMS, b"\xff") + frame(wire.Kind.OFFER, b""), "lacks"),
        (TERMS + frame(wire.Kind.OFFER, b"", 2**32 - 1), "impossible length"),
        (TERMS + frame(wire.Kind.OFFER, b"short", 1000), "cut off"),
        (TERMS + frame(wire.Kind.OFFER, b"no plan"), "plan is invalid"),
        (frame(wire.Kind.ACCEPT, b""), "out of turn"),
        (frame(wire.Kind.REFUSAL, b"\x1b[2J\xff"), r"says: \\x1b\[2J"),
    ],
)
def test_a_false_server_is_refused(answer, words):
    with impostor(answer) as address, pytest.raises(obliq.PeerError, match=words):
        obliq.connect(address)


def test_an_unreachable_server():
    with pytest.raises(obliq.PeerError, match=r"Cannot reach.*obliq serve"):
        obliq.connect(f"127.0.0.1:{free_port()}")


@pytest.mark.parametrize("text", ["", "host", ":1", "host:", "host:65536", "http://host:1"])
def test_a_malformed_address(text):
    with pytest.raises(obliq.InputError, match="HOST:PORT"):
        Address.parse(text)


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), float("inf"), None])
def test_a_timeout_must_be_usable(server, timeout):
    with pytest.raises(obliq.InputError, match="timeout"):
        obliq.connect(server.address, timeout=timeout)
