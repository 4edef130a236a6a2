"""A client and a server in this process, with an optional recording relay between them."""

import socket
import struct
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from obliq import _kernels

HEADER_BYTES = 8
MARKER = 0xB1


def header(length, lane=0, marker=MARKER):
    return struct.pack("<Q", length | lane << 48 | marker << 56)


def lanes_of(stream):
    """The payloads of one direction, by lane. Lanes interleave freely on the wire."""
    lanes, at = defaultdict(list), 0
    while at < len(stream):
        length = int.from_bytes(stream[at : at + 6], "little")
        assert stream[at + 7] == MARKER
        lanes[stream[at + 6]].append(bytes(stream[at + HEADER_BYTES : at + HEADER_BYTES + length]))
        at += HEADER_BYTES + length
    assert at == len(stream)
    return dict(lanes)


class Transcript:
    """What the relay saw of one phase."""

    def __init__(self, to_server, to_client):
        self.lengths = len(to_server), len(to_client)
        self.bytes = sum(self.lengths)
        self.to_server, self.to_client = lanes_of(to_server), lanes_of(to_client)
        self.rounds = max(map(len, self.to_server.values()), default=0)

    def sizes(self):
        directions = (self.to_server, self.to_client)
        return [{lane: list(map(len, sent)) for lane, sent in way.items()} for way in directions]

    def payloads(self):
        directions = (self.to_server, self.to_client)
        return [payload for way in directions for sent in way.values() for payload in sent]


class Parties:
    """With `record`, each phase adds to `transcripts`.

    `tamper(piece, offset, to_server)` returns what the relay forwards in place of `piece`.
    """

    def __init__(self, record=False, tamper=None, timeout=120, buffer_bytes=None):
        self.transcripts = []
        self._record, self._tamper = record, tamper
        self._streams = bytearray(), bytearray()
        self._pool = ThreadPoolExecutor(1)
        self._relays, self._introduced = [], []
        client, server = self._sockets = list(socket.socketpair())
        if record or tamper:
            near = server
            far, server = socket.socketpair()
            self._sockets += [far, server]
            for ends in ((near, far, True), (far, near, False)):
                self._relays.append(threading.Thread(target=self._forward, args=ends))
                self._relays[-1].start()
        for end in self._sockets if buffer_bytes else ():
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, buffer_bytes)
        self.client = _kernels.Session(client.fileno(), server=False, timeout=timeout)
        self.server = _kernels.Session(server.fileno(), server=True, timeout=timeout)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._hang_up()
        for relay in self._relays:
            relay.join()
        self._pool.shutdown()
        for end in self._sockets:
            end.close()

    def setup(self):
        self.setup_traffic, _ = self.together(self.client.setup, self.server.setup)
        return self

    def prepare(self, schedule, model):
        """Returns the client's stock and the server's."""
        if schedule.replies.bytes and schedule not in self._introduced:
            self._introduced.append(schedule)
            self.together(
                lambda: self.client.introduce(schedule, None),
                lambda: self.server.introduce(schedule, model),
            )
        results = self.together(
            lambda: self.client.prepare(schedule, None),
            lambda: self.server.prepare(schedule, model),
        )
        assert all(same_traffic(traffic, schedule.offline) for _, traffic in results)
        return [stock for stock, _ in results]

    def run(self, schedule, stocks, inputs):
        own, other = (_kernels.State() if schedule.state_bytes else None for _ in stocks)
        (outputs, traffic), (server_outputs, server_traffic) = self.together(
            lambda: self.client.run(stocks[0], inputs, own),
            lambda: self.server.run(stocks[1], [], other),
        )
        assert same_traffic(traffic, schedule.online) and same_traffic(traffic, server_traffic)
        assert server_outputs == []
        return outputs

    def query(self, sketch, few_bytes=False):
        schedule = sketch.schedule(few_bytes)
        stocks = self.prepare(schedule, _kernels.EncodedWeights(schedule, sketch.weights))
        return self.run(schedule, stocks, sketch.inputs)

    def together(self, client_call, server_call):
        served = self._pool.submit(self._guarded, server_call)
        try:
            own = self._guarded(client_call)
        finally:
            if served.exception() is None and self._record:
                self.transcripts.append(Transcript(*self._streams))
                for stream in self._streams:
                    stream.clear()
        return own, served.result()

    def _guarded(self, call):
        """A party whose link failed hangs up, so that the other does not wait for it."""
        try:
            return call()
        except _kernels.LinkError:
            self._record = False
            self._hang_up()
            raise

    def _hang_up(self):
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _forward(self, source, target, to_server):
        stream, offset = self._streams[not to_server], 0
        with suppress(OSError):
            while piece := source.recv(1 << 20):
                stream += piece if self._record else b""
                target.sendall(self._tamper(piece, offset, to_server) if self._tamper else piece)
                offset += len(piece)


def same_traffic(first, second):
    return (first.bytes, first.rounds) == (second.bytes, second.rounds)
