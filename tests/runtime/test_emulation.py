import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import obliq
import pytest
from obliq.runtime.local import connected_pair
from obliq.runtime.network.emulation import parse_link


def test_a_round_trip_takes_at_least_the_delay():
    with connected_pair("1000,100") as (near, far):
        start = time.monotonic()
        near.sendall(b"x")
        far.sendall(far.recv(1))
        assert near.recv(1) == b"x"
        assert time.monotonic() - start >= 0.1


def test_bandwidth_is_limited_and_nothing_is_lost():
    data = os.urandom(2_000_000)
    with connected_pair("80,0") as (near, far), ThreadPoolExecutor() as pool:
        start = time.monotonic()
        pool.submit(near.sendall, data)
        assert far.recv(len(data), socket.MSG_WAITALL) == data
        assert time.monotonic() - start >= 0.2


@pytest.mark.parametrize("text", ["", "fast", "100", "0,5", "5,-1", "nan,1", "1,2,3"])
def test_a_bad_link_is_refused(text):
    with pytest.raises(obliq.InputError, match="100,50"):
        parse_link(text)
