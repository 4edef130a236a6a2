"""Broken peers, and misuse of a session."""

import multiprocessing
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from obliq import _kernels

from .parties import Parties, header
from .sketch import Sketch, draw, quick_instructions, random_secrets

POINT_BYTES = 32
SKETCH = quick_instructions(random_secrets(5), random_secrets(6))


@pytest.fixture(scope="module")
def schedule():
    return SKETCH.schedule()


@pytest.fixture(scope="module")
def model(schedule):
    return _kernels.EncodedWeights(schedule, SKETCH.weights)


@pytest.fixture
def ends():
    near, far = socket.socketpair()
    with near, far:
        yield near, far


def assert_right(outputs):
    assert_array_equal(np.concatenate(outputs), np.concatenate(SKETCH.simulate()))


@pytest.mark.parametrize("server", [False, True])
@pytest.mark.parametrize(
    ("sent", "message"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "does not fit"),
        (header(POINT_BYTES, marker=0), "does not fit"),
        (header(POINT_BYTES, lane=255), "does not fit"),
        (header(POINT_BYTES + 1), "does not fit"),
        (header(0), "does not fit"),
        (header(2**48 - 1, lane=1), "does not fit"),
        (header(0, lane=1) * 2, "does not fit"),
        (header(POINT_BYTES) + b"\xff" * POINT_BYTES, "invalid key"),
        (header(POINT_BYTES) + bytes(POINT_BYTES), "invalid key"),
        (header(POINT_BYTES) + bytes(5), "closed"),
        (header(POINT_BYTES)[:3], "closed"),
    ],
)
def test_a_malformed_first_frame(ends, sent, message, server):
    ends[1].sendall(sent)
    ends[1].shutdown(socket.SHUT_WR)
    session = _kernels.Session(ends[0].fileno(), server=server, timeout=60)
    with pytest.raises(_kernels.LinkError, match=message):
        session.setup()
    with pytest.raises(_kernels.LinkError):
        session.setup()


def test_a_silent_peer_times_out(ends):
    with pytest.raises(_kernels.LinkError, match="silent"):
        _kernels.Session(ends[0].fileno(), server=False, timeout=0.05).setup()


def test_cancel_ends_a_waiting_call(ends):
    session = _kernels.Session(ends[0].fileno(), server=False, timeout=60)
    canceller = threading.Thread(target=lambda: (ends[1].recv(1), session.cancel()))
    canceller.start()
    with pytest.raises(_kernels.LinkError, match="cancelled"):
        session.setup()
    canceller.join()


@pytest.fixture(scope="module")
def phase_bounds():
    """For each direction, the offsets at which the three phases start and end."""
    with Parties(record=True) as parties:
        parties.setup().query(SKETCH)
    lengths = np.array([phase.lengths for phase in parties.transcripts])
    return np.pad(lengths.cumsum(0), ((1, 0), (0, 0))).T.tolist()


@pytest.mark.parametrize("phase", range(3), ids=["setup", "offline", "online"])
@settings(max_examples=15)
@given(data=st.data(), upstream=st.booleans())
def test_overwritten_bytes_crash_nothing(schedule, model, phase_bounds, phase, data, upstream):
    """Nothing authenticates a payload, so the query either fails or gives some output."""
    start, end = phase_bounds[not upstream][phase : phase + 2]
    place = data.draw(st.integers(start, end - 1))
    garbage = data.draw(st.sampled_from([b"\xff" * 64, bytes(64), b"\x80"]))

    def overwrite(piece, offset, to_server):
        at = place - offset
        if to_server != upstream or not 0 <= at < len(piece):
            return piece
        return (piece[:at] + garbage + piece[at + len(garbage) :])[: len(piece)]

    with Parties(tamper=overwrite, timeout=1) as parties, suppress(_kernels.LinkError):
        outputs = parties.run(schedule, parties.setup().prepare(schedule, model), SKETCH.inputs)
        assert list(map(len, outputs)) == schedule.output_sizes


def test_parties_with_different_plans_fail(schedule, model):
    other = quick_instructions(random_secrets(0), random_secrets(0), 4096).schedule()
    with Parties() as parties, pytest.raises(_kernels.LinkError):
        parties.setup().together(
            lambda: parties.client.prepare(other, None),
            lambda: parties.server.prepare(schedule, model),
        )


def test_both_parties_can_send_far_more_than_the_socket_holds():
    s, size = Sketch(), 2**19
    bits, values = s.rng.integers(0, 2, size), draw(s.rng, 64, size)
    s.reveal(s.emit("select", [s.value(bits, 1), s.value(values)], (size, 64)))
    with Parties(buffer_bytes=4096) as parties:
        assert_array_equal(parties.setup().query(s)[0], bits * values)


@pytest.mark.parametrize("threads", [1, 5])
def test_any_number_of_threads(parties, threads):
    s = quick_instructions(random_secrets(0), random_secrets(1), 8192)
    expected = np.concatenate(s.simulate())
    _kernels.set_threads(threads)
    try:
        assert_array_equal(np.concatenate(parties.query(s)), expected)
    finally:
        _kernels.set_threads(len(os.sched_getaffinity(0)))


def test_stocks_can_be_prepared_ahead(parties, schedule, model):
    for stocks in [parties.prepare(schedule, model) for _ in range(3)]:
        assert_right(parties.run(schedule, stocks, SKETCH.inputs))


def test_a_stock_cannot_be_used_twice(recorded, schedule, model):
    stocks = recorded.prepare(schedule, model)
    assert_right(recorded.run(schedule, stocks, SKETCH.inputs))
    for session, stock in zip((recorded.client, recorded.server), stocks, strict=True):
        with pytest.raises(_kernels.PlanError, match="has been used"):
            session.run(stock, SKETCH.inputs)


def test_a_stock_cannot_skip_its_turn(recorded, schedule, model):
    """The parties would pair different stocks, and the output would be silently wrong."""
    _, (later, _) = recorded.prepare(schedule, model), recorded.prepare(schedule, model)
    with pytest.raises(_kernels.PlanError, match="stock"):
        recorded.client.run(later, SKETCH.inputs)


def test_a_stock_belongs_to_its_session(recorded, schedule, model):
    with Parties() as others:
        foreign, _ = others.setup().prepare(schedule, model)
    _, peers = recorded.prepare(schedule, model)
    for stock in (foreign, peers):
        with pytest.raises(_kernels.PlanError, match="stock"):
            recorded.client.run(stock, SKETCH.inputs)


def test_only_the_server_takes_a_model_and_only_of_that_plan(schedule, model):
    with Parties() as parties:
        parties.setup()
        for session, plan, given_model in [
            (parties.client, schedule, model),
            (parties.server, schedule, None),
            (parties.server, SKETCH.schedule(), model),
        ]:
            with pytest.raises(_kernels.PlanError, match="weights of this plan"):
                session.prepare(plan, given_model)


def test_setup_comes_first(schedule):
    with Parties() as parties, pytest.raises(_kernels.PlanError, match="not been set up"):
        parties.client.prepare(schedule, None)


def test_a_stock_is_refused_in_a_forked_process(parties):
    s = Sketch()
    s.reveal(s.emit("negative", [s.value([-5])], (1, 1), bits=8))
    schedule = s.schedule()
    stocks = parties.prepare(schedule, _kernels.EncodedWeights(schedule, s.weights))

    def work():
        with pytest.raises(_kernels.ForkError):
            parties.client.run(stocks[0], s.inputs)

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert parties.run(schedule, stocks, s.inputs)[0] != 0


def test_sessions_that_prepare_and_query_at_once_all_finish_on_one_thread():
    s = quick_instructions(random_secrets(0), random_secrets(1), 256)
    expected = np.concatenate(s.simulate())

    def session(_):
        with Parties() as parties:
            parties.setup()
            return [np.concatenate(parties.query(s)) for _ in range(2)]

    before = _kernels.threads()
    _kernels.set_threads(1)
    try:
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(session, range(3)))
    finally:
        _kernels.set_threads(before)
    assert_array_equal(results, [[expected] * 2] * 3)
