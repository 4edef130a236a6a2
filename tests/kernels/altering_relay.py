"""Two parties of an actively secure protocol, with a relay between them that may alter messages."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from obliq import _kernels

from .parties import HEADER_BYTES

STOPPED = (_kernels.CheatingError, _kernels.LinkError)
# In each direction. The last one commits to the first coin.
SETUP_MESSAGES = 7
# The coins, the mask, the sum and the two messages of the equality test.
CHECK_MESSAGES = 5


class Relayed:
    """A subclass has play(end, server). A message is known by (to_server, its number)."""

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
            served = pool.submit(self._ending, server, server=True)
            results = self._ending(client, server=False), served.result()
            for relay in relays:
                relay.join()
        return results

    def messages(self, first=0):
        """Those of an honest run that are not empty, with their lengths."""
        self.run()
        return {
            (way, number): len(payload)
            for way, sent in self.sent.items()
            for number, payload in enumerate(sent)
            if payload and number >= first
        }

    def sizes(self):
        self.run()
        return {way: list(map(len, sent)) for way, sent in self.sent.items()}

    def _ending(self, end, server):
        try:
            return self.play(end, server)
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


def assert_flipped_bits_stop_or_change_nothing(program, messages, trials):
    rng = np.random.default_rng(trials)
    for turn in rng.permutation(max(trials, len(messages)))[:trials]:
        message = messages[turn % len(messages)]
        found, _ = program.run(flip(message, rng.random()))
        assert isinstance(found, STOPPED) or found == program.expected, message


def assert_each_is_checked(program, messages, may_go_unused):
    """Some party stops, and a client that does not has the right result."""
    for message in messages:
        found, served = program.run(flip(message, None))
        assert isinstance(found, STOPPED) or found == program.expected, message
        if message not in may_go_unused:
            assert isinstance(found, STOPPED) or isinstance(served, STOPPED), message


def assert_the_macs_fail(endings):
    for ending in endings:
        assert isinstance(ending, _kernels.CheatingError) and "MACs" in str(ending)
