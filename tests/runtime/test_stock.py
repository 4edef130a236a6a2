"""Queries that are prepared in the background, and awaited."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import obliq
import pytest
from obliq.runtime.client.connection import FirstConnection
from obliq.runtime.network import wire
from support import tiny
from support.servers import dial, serving, wait_until

X = tiny.rows()


@contextmanager
def stalled_preparation(monkeypatch):
    """Every offline phase that starts in here waits, with its connection in hand, until the end."""
    has_started, may_go_on, prepare = threading.Event(), threading.Event(), FirstConnection.prepare

    def stalled(*arguments):
        has_started.set()
        assert may_go_on.wait(30)
        return prepare(*arguments)

    monkeypatch.setattr(FirstConnection, "prepare", stalled)
    try:
        yield has_started
    finally:
        may_go_on.set()


def is_right(session, x=X):
    return tiny.is_right(session.run(x).outputs["y"], x)


def test_a_query_with_stock_does_not_wait_for_the_refill(server, monkeypatch):
    with obliq.connect(server.address, keep_prepared=3) as session:
        wait_until(lambda: session.prepared == 3)
        with stalled_preparation(monkeypatch) as has_started:
            assert is_right(session)
            assert has_started.wait(10)
            assert is_right(session) and is_right(session)
            assert session.prepared == 0
        wait_until(lambda: session.prepared == 3)
    wait_until(server.is_empty)


def test_nor_for_a_prepare_in_another_thread(server, monkeypatch):
    with obliq.connect(server.address) as session, ThreadPoolExecutor() as pool:
        session.prepare(1)
        with stalled_preparation(monkeypatch) as has_started:
            preparing = pool.submit(session.prepare, 2)
            assert has_started.wait(10)
            assert is_right(session)
        preparing.result()
        assert session.prepared == 2
        assert is_right(session, tiny.rows(3))


@pytest.mark.parametrize("kept", [0, 2])
def test_threads_share_a_session(server, kept):
    inputs = [tiny.rows(1 + seed % 4, seed) for seed in range(24)]
    with (
        obliq.connect(server.address, keep_prepared=kept) as session,
        ThreadPoolExecutor(4) as pool,
    ):
        assert all(pool.map(lambda x: is_right(session, x), inputs))
    wait_until(server.is_empty)


def joining(server, token):
    connection = dial(server.address)
    wire.send(connection, wire.Kind.HELLO, wire.VERSIONS.pack(*wire.own_versions()) + token, 10)
    return connection, wire.receive(connection, (wire.Kind.ACCEPT, wire.Kind.REFUSAL), 10)[0]


def test_a_stock_is_used_once_and_only_by_its_own_client(server):
    def answer_to_a_run(connection, stock):
        wire.send(connection, wire.Kind.RUN, wire.RUN_REQUEST.pack(0, 1, stock), 10)
        return wire.receive(connection, (wire.Kind.REFUSAL,), 10)[1]

    with obliq.connect(server.address) as owner, obliq.connect(server.address) as other:
        owner.prepare(2)
        assert b"no prepared query" in answer_to_a_run(other._link.first._socket, 0)
        stranger, answer = joining(server, bytes(wire.TOKEN_BYTES))
        with stranger:
            assert answer == wire.Kind.REFUSAL
        assert is_right(owner)
        second, answer = joining(server, owner._link.first.ticket.token)
        with second:
            assert answer == wire.Kind.ACCEPT
            assert b"no prepared query" in answer_to_a_run(second, 0)
    wait_until(server.is_empty)


def test_a_session_keeps_its_stock_while_idle_within_the_servers_limit(mlp_program):
    with (
        serving(mlp_program, idle_timeout=1, keep_alive=2.5) as server,
        obliq.connect(server.address, keep_prepared=1) as session,
    ):
        first = session._link
        time.sleep(1.5)
        assert (session._link, session.prepared) == (first, 1)
        wait_until(server.is_empty)
        time.sleep(0.4)
        assert server.is_empty() and session.prepared == 0
        assert is_right(session)
        wait_until(lambda: session.prepared == 1)


def test_a_closed_session_stays_closed(server):
    with obliq.connect(server.address, keep_prepared=1) as session:
        assert is_right(session)
    with pytest.raises(obliq.PeerError, match="closed"):
        session.run(X)
    with pytest.raises(obliq.PeerError, match="closed"):
        asyncio.run(session.run_async(X))
    wait_until(server.is_empty)


@pytest.mark.parametrize("count", [-1, 1.5, 10**12])
def test_an_impossible_stock_is_refused(server, count):
    with pytest.raises(obliq.InputError, match=r"keep_prepared|room for"):
        obliq.connect(server.address, keep_prepared=count)
    wait_until(server.is_empty)


def test_awaited_queries(server):
    async def ask(session):
        inputs = [tiny.rows(2, seed) for seed in range(8)]
        results = await asyncio.gather(*map(session.run_async, inputs))
        with pytest.raises(obliq.InputError):
            await session.run_async(z=X)
        return all(tiny.is_right(r.outputs["y"], x) for r, x in zip(results, inputs, strict=True))

    with obliq.connect(server.address, keep_prepared=2) as session:
        assert asyncio.run(ask(session))


def test_a_cancelled_query_leaves_the_session_usable(server, monkeypatch):
    async def cancel(session):
        with stalled_preparation(monkeypatch) as has_started:
            asking = asyncio.create_task(session.run_async(tiny.rows(200)))
            assert await asyncio.to_thread(has_started.wait, 10)
            asking.cancel()
            with pytest.raises(asyncio.CancelledError):
                await asking
        return await session.run_async(X)

    with obliq.connect(server.address) as session:
        assert tiny.is_right(asyncio.run(cancel(session)).outputs["y"], X)
        # The cancelled call has stopped after the phase that was under way.
        wait_until(lambda: session.prepared == 63)
        assert server.service.metrics.registry.get_sample_value("obliq_queries_total") <= 1


def test_a_batch_shares_its_rounds_and_holds_little_stock(server, clean_stats, monkeypatch):
    held, x = [], tiny.rows(200)
    with obliq.connect(server.address) as session:
        session.progress = lambda fraction: held.append(server.service.stock.used)
        result = session.run(x)
    assert tiny.is_right(result.outputs["y"], x)
    assert result.stats.online.rounds == 4 * clean_stats.online.rounds
    assert result.stats.offline.rounds < 200 * clean_stats.offline.rounds / 3
    assert max(held) <= 64 * server.service.model.query_bytes[0]
