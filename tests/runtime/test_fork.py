"""A session that a forked worker inherits."""

import multiprocessing
import time

import obliq
import pytest
from support import tiny
from support.relay import Relay

CALLS = {
    "run": lambda session: session.run(tiny.rows()),
    "prepare": lambda session: session.prepare(1),
}


def in_a_fork(work):
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(work()))
    child.start()
    child.join(60)
    assert child.exitcode == 0
    return results.get()


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("emulate", [None, "lan"])
def test_a_worker_sends_nothing_and_the_parent_goes_on(server, call, emulate):
    def work():
        with session, pytest.raises(obliq.ObliqError) as raised:
            CALLS[call](session)
        return str(raised.value)

    x = tiny.rows()
    with Relay(server.address) as relay, obliq.connect(relay.address, emulate=emulate) as session:
        session.prepare(2)
        time.sleep(0.2)  # The last frame may still be on its way to the relay.
        sent = len(relay.to_server)
        assert "in each worker" in in_a_fork(work)
        assert len(relay.to_server) == sent
        for _ in range(3):
            assert tiny.is_right(session.run(x).outputs["y"], x)


def test_a_worker_may_open_a_session_of_its_own(server, still_serves):
    still_serves(server.address)
    assert in_a_fork(lambda: still_serves(server.address) or "served") == "served"
