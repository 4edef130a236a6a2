import random
import signal
import socket
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import astuple

import obliq
import pytest
from obliq.runtime import budget
from obliq.runtime.network import wire
from obliq.runtime.network.address import Address
from obliq.runtime.server.listener import MAX_UNGREETED
from obliq.runtime.server.telemetry import serve_metrics
from support import tiny
from support.relay import Relay, cut, inside, stall
from support.servers import dial, serving, serving_process, wait_until

PHASES = ["setup", "offline", "online"]


def query(address, seed=0, **options):
    x = tiny.rows(seed=seed)
    with obliq.connect(address, **options) as session:
        return tiny.is_right(session.run(x).outputs["y"], x)


def get(address, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://{address}{path}", timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, ""


def test_eight_clients_at_once(server):
    with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        sessions = [stack.enter_context(obliq.connect(server.address)) for _ in range(8)]
        inputs = [tiny.rows(3, seed) for seed in range(8)]
        results = pool.map(obliq.Session.run, sessions, inputs)
        assert all(tiny.is_right(r.outputs["y"], x) for r, x in zip(results, inputs, strict=True))
    wait_until(server.is_empty)


def test_past_the_session_limit_the_server_is_busy(mlp_program):
    with serving(mlp_program, sessions=1) as server:
        with obliq.connect(server.address), pytest.raises(obliq.PeerError, match="busy"):
            obliq.connect(server.address)
        wait_until(server.is_empty)
        assert query(server.address)


def test_past_the_memory_limit_the_server_is_busy_and_the_stock_stays(mlp_program):
    limit = 2 * budget.query_bytes(mlp_program.plan)
    with serving(mlp_program, memory_bytes=limit) as server:
        with obliq.connect(server.address) as session:
            session.prepare(1)
            with pytest.raises(obliq.PeerError, match=r"busy.*Prepare fewer"):
                session.prepare(2)
            assert server.service.stock.used == limit // 2
            x = tiny.rows(3)
            assert tiny.is_right(session.run(x).outputs["y"], x)
        wait_until(server.is_empty)


def test_one_client_cannot_take_more_than_its_share(mlp_program, monkeypatch):
    limit = 4 * budget.query_bytes(mlp_program.plan)
    with serving(mlp_program, sessions=2, memory_bytes=limit, client_share=0.5) as server:
        with obliq.connect(server.address) as greedy:
            greedy.prepare(2)
            with pytest.raises(obliq.PeerError, match=r"busy.*memory"):
                greedy.prepare(1)
            with pytest.raises(obliq.PeerError, match=r"busy.*session"):
                obliq.connect(server.address)

            def dial_from_elsewhere(address, timeout):
                return socket.create_connection(astuple(address), timeout, ("127.0.0.2", 0))

            monkeypatch.setattr(Address, "dial", dial_from_elsewhere)
            with obliq.connect(server.address) as other:
                other.prepare(2)
        wait_until(server.is_empty)


def test_a_limit_below_one_query_is_refused_at_the_start(mlp_program):
    with (
        pytest.raises(obliq.InputError, match="--max-memory"),
        serving(mlp_program, memory_bytes=1),
    ):
        pass


@pytest.mark.parametrize("phase", PHASES)
def test_a_lost_peer_ends_only_its_own_session(server, clean_stats, phase):
    with Relay(server.address, cut, inside(clean_stats, phase)) as relay:
        with pytest.raises(obliq.PeerError):
            query(relay.address)
        wait_until(server.is_empty)
    assert query(server.address)


def test_nothing_in_stock_outlives_a_failed_query(server):
    armed = []

    def cut_when_armed(relay, piece, to_server):
        return cut(relay, piece, to_server) if armed else piece

    with Relay(server.address, cut_when_armed) as relay, obliq.connect(relay.address) as session:
        session.prepare(2)
        armed.append(True)
        with pytest.raises(obliq.PeerError):
            session.run(tiny.rows())
        with pytest.raises(obliq.PeerError, match="is closed"):
            session.run(tiny.rows())
    wait_until(server.is_empty)


@pytest.mark.parametrize("phase", PHASES)
def test_a_stalled_peer_times_out_on_both_sides(mlp_program, clean_stats, phase):
    with serving(mlp_program, timeout=1, idle_timeout=1) as server:
        with Relay(server.address, stall, inside(clean_stats, phase)) as relay:
            with pytest.raises(obliq.PeerError, match=r"timed out|silent"):
                query(relay.address, timeout=1)
            assert relay.faulted.is_set()
            wait_until(server.is_empty)
        assert query(server.address)


def test_a_phase_cannot_be_dragged_out(mlp_program, clean_stats):
    with (
        serving(mlp_program, phase_timeout=1, timeout=600) as server,
        Relay(server.address, stall, inside(clean_stats, "offline")) as relay,
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(query, relay.address, timeout=30)
        assert relay.faulted.wait(20)
        wait_until(server.is_empty)
        relay.hang_up()


@pytest.mark.parametrize("phase", PHASES)
def test_a_killed_server(mlp_bundle, clean_stats, tmp_path, phase):
    def kill(relay, piece, to_server):
        server.child.kill()
        return b""

    with (
        serving_process(mlp_bundle, tmp_path / "log") as server,
        Relay(server.address, kill, inside(clean_stats, phase)) as relay,
        pytest.raises(obliq.PeerError) as caught,
    ):
        query(relay.address, timeout=30)
    assert not any(words in str(caught.value) for words in ("timed out", "silent"))


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("filler", [b"\xff", b"\x00"])
def test_a_client_that_turns_to_garbage(server, clean_stats, phase, filler):
    def garble(relay, piece, to_server):
        return filler * len(piece) if to_server else piece

    # From early in the phase, so that the client still has something to send.
    start = inside(clean_stats, phase) - getattr(clean_stats, phase).bytes // 2 + 20
    with Relay(server.address, garble, start) as relay, pytest.raises(obliq.PeerError):
        query(relay.address, timeout=5)
    wait_until(server.is_empty)
    assert query(server.address)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (random.Random(0).randbytes(5000), b"does not speak"),
        (b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", b"does not speak"),
        (wire.HEADER.pack(wire.MAGIC, wire.Kind.HELLO, 2**32 - 1), b"impossible length"),
        (wire.HEADER.pack(wire.MAGIC, wire.Kind.HELLO, 8) + b"abc", b"cut off"),
        (wire.HEADER.pack(wire.MAGIC, wire.Kind.RUN, 14) + bytes(14), b"out of turn"),
        (wire.HEADER.pack(wire.MAGIC, wire.Kind.HELLO, 8) + bytes(8), b"wire version"),
    ],
    ids=["random", "http", "huge", "cut", "early", "version"],
)
def test_a_stranger_is_refused(server, message, words):
    with dial(server.address) as stranger:
        stranger.sendall(message)
        stranger.shutdown(socket.SHUT_WR)
        assert words in wire.receive(stranger, (wire.Kind.REFUSAL,), 10)[1]
    assert query(server.address)


@pytest.mark.parametrize(
    ("kind", "plan", "count", "words"),
    [
        (wire.Kind.RUN, 0, 1, b"names no plan"),
        (wire.Kind.PREPARE, 1, 1, b"names no plan"),
        (wire.Kind.PREPARE, 0, 0, b"cannot be for 0"),
        (wire.Kind.PREPARE, 0, 65, b"cannot be for 65"),
    ],
)
def test_a_request_for_what_is_not_there(server, kind, plan, count, words):
    with obliq.connect(server.address) as session:
        layout = wire.RUN_REQUEST if kind == wire.Kind.RUN else wire.REQUEST
        wire.send(session._link.first._socket, kind, layout.pack(plan, count, 0), 10)
        assert words in wire.receive(session._link.first._socket, (wire.Kind.REFUSAL,), 10)[1]
    assert query(server.address)


def test_silent_connections_hold_no_session(mlp_program):
    with serving(mlp_program, sessions=1, greeting_timeout=60) as server, ExitStack() as stack:
        silent = [stack.enter_context(dial(server.address)) for _ in range(MAX_UNGREETED + 1)]
        assert query(server.address)
        assert silent[0].recv(1) == b""


def test_a_silent_connection_is_closed(mlp_program):
    with serving(mlp_program, greeting_timeout=0.2) as server, dial(server.address) as silent:
        assert silent.recv(1) == b""


def test_an_idle_session_is_closed_and_told_why(mlp_program):
    with serving(mlp_program, idle_timeout=0.5) as server, obliq.connect(server.address) as session:
        session.prepare(1)
        wait_until(server.is_empty)
        with pytest.raises(obliq.PeerError, match="idle"):
            session.run(tiny.rows())


def test_sigterm_lets_a_running_batch_finish(mlp_bundle, tmp_path):
    def terminate(fraction):
        if not server.events("draining"):
            server.child.terminate()
            wait_until(lambda: server.events("draining"))

    x = tiny.rows(3)
    with serving_process(mlp_bundle, tmp_path / "log") as server:
        with obliq.connect(server.address) as session:
            session.progress = terminate
            assert tiny.is_right(session.run(x).outputs["y"], x)
            with pytest.raises(obliq.PeerError, match="shutting down"):
                session.run(x)
        assert server.child.wait(20) == 0


def test_ctrl_c_stops_a_server_inside_a_query(mlp_bundle, clean_stats, tmp_path):
    with (
        serving_process(mlp_bundle, tmp_path / "log") as server,
        Relay(server.address, stall, inside(clean_stats, "offline")) as relay,
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(query, relay.address)
        assert relay.faulted.wait(20)
        server.child.send_signal(signal.SIGINT)
        status = server.child.wait(20)
        relay.hang_up()
    assert status == 130
    # The connection's own thread may log a phase after that.
    assert server.events("stopped")


def test_logs_and_metrics_hold_public_facts_alone(mlp_bundle, tmp_path):
    with serving_process(mlp_bundle, tmp_path / "log", "--metrics", "127.0.0.1:0") as server:
        assert query(server.address)
        wait_until(lambda: server.events("closed"))
        probes = server.events("metrics")[0]["address"]
        assert get(probes, "/health") == (200, "ok\n")
        assert "\nobliq_queries_total 1.0\n" in get(probes, "/metrics")[1]
        assert get(probes, "/other")[0] == 404
    events = [event for event in server.events() if "connection" in event]
    assert [event["event"] for event in events] == ["setup", "replies", *PHASES[1:], "closed"]
    public = {"time", "level", "event", "connection", "peer", "seconds", "bytes", "rounds"}
    assert all(set(event) <= public for event in events)


def test_a_draining_server_is_unhealthy(server):
    service = server.service
    with serve_metrics(Address("127.0.0.1", 0), service.metrics, service.draining) as probes:
        server.server.drain()
        assert get(probes, "/health")[0] == 503


@pytest.mark.slow
def test_a_thousand_queries_do_not_grow_the_server(mlp_bundle, tmp_path):
    with (
        serving_process(mlp_bundle, tmp_path / "log") as server,
        obliq.connect(server.address) as session,
    ):
        for seed in range(1000):
            if seed == 100:
                settled = server.resident_bytes()
            x = tiny.rows(seed=seed)
            assert tiny.is_right(session.run(x).outputs["y"], x)
        assert server.resident_bytes() < 1.05 * settled


def test_a_client_has_a_budget_of_queries_over_all_its_connections(mlp_program):
    with serving(mlp_program, queries=3) as server:
        assert query(server.address)
        with obliq.connect(server.address) as session:
            session.prepare(2)
            with pytest.raises(obliq.PeerError, match="at most 3 queries"):
                query(server.address)
        # What was prepared and never run is given back.
        wait_until(server.is_empty)
        assert query(server.address) and query(server.address)
        with pytest.raises(obliq.PeerError, match="--max-queries"):
            query(server.address)
        registry = server.service.metrics.registry
        assert registry.get_sample_value("obliq_refusals_total", {"reason": "queries"}) == 2
