"""Fuzz targets for everything that parses a peer's or a file's bytes.

Each has seeds and a `feed` that may raise only the parser's own error, which it swallows.
The tests make a short seeded run. For a long one under atheris, see `.ci/fuzz`.
"""

import hashlib
import json
import random
import re
import socket
import tempfile
import threading
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import obliq
from obliq import _kernels
from obliq.runtime import public, wire
from obliq.runtime.bundle import MANIFEST

from support.relay import Relay
from support.servers import serving

FIXTURE = Path(__file__).parents[1] / "runtime" / "fixtures" / "bundle-v1"
EDGES = [0, 1, 2, 7, 63, 64, 65, 255, 2**16, 2**31 - 1, 2**31, 2**32, 2**62, 2**63 - 1, 2**64, -1]
_SMALL_BYTES = 1 << 22


def mutate(data, generator):
    """Changes numbers, which keeps JSON valid, or else bytes."""
    data = bytearray(data)
    for _ in range(generator.randint(1, 3)):
        numbers = list(re.finditer(rb"-?\d+", bytes(data[:100_000])))
        place = generator.randrange(len(data) + 1)
        if numbers and generator.random() < 0.7:
            number = generator.choice(numbers)
            other = generator.choice(numbers)[0]
            edge = b"%d" % generator.choice(EDGES)
            data[number.start() : number.end()] = generator.choice([edge, other])
        else:
            cut, added = generator.choices([0, 1, 1, 4], k=2)
            data[place : place + cut] = generator.randbytes(added)
    return bytes(data)


def _small(circuit):
    return circuit.stock_bytes + circuit.offline.bytes + 8 * sum(circuit.input_sizes) < _SMALL_BYTES


class Frames:
    def __init__(self):
        payloads = {wire.Kind.ACCEPT: b"", wire.Kind.HELLO: bytes(8), wire.Kind.RUN: bytes(5)}
        payloads[wire.Kind.REFUSAL] = b"busy"
        self.seeds = [wire.HEADER.pack(wire.MAGIC, k, len(p)) + p for k, p in payloads.items()]

    def feed(self, data):
        data = data[:50_000]
        near, far = socket.socketpair()
        with near, far, suppress(wire.FrameError, wire.Closed):
            far.sendall(data)
            far.shutdown(socket.SHUT_WR)
            while True:
                kind, payload = wire.receive(near, tuple(wire.Kind), 10)
                whole = wire.HEADER.pack(wire.MAGIC, kind, len(payload)) + payload
                assert data.startswith(whole)
                data = data[len(whole) :]


class Messages:
    """The kernels' own frames: a client's recorded query, changed and played to a server.

    The data is a list of edits, each a place of 4 bytes, a run length and a filling byte.
    """

    def __init__(self):
        program = obliq.load(FIXTURE)
        self._variant = program.bundle.variants[0]
        with (
            serving(program) as server,
            Relay(server.address) as relay,
            obliq.connect(relay.address) as session,
        ):
            session.run(np.zeros(program.plan.inputs[0].shape))
        self._recording = re.sub(rb"(?s)OBLQ(\x01.{12}|[\x04\x06].{9})", b"", relay.to_server)
        assert self._play(self._recording)
        self.seeds = [random.Random(seed).randbytes(6 * seed) for seed in range(1, 5)]

    def feed(self, data):
        changed = bytearray(self._recording)
        for start in range(0, len(data) - 5, 6):
            place = int.from_bytes(data[start : start + 4], "little") % len(changed)
            run = len(changed[place : place + data[start + 4]])
            changed[place : place + run] = data[start + 5 : start + 6] * run
        self._play(changed)

    def _play(self, transcript):
        def talk():
            with suppress(OSError):
                far.sendall(transcript)
                far.shutdown(socket.SHUT_WR)

        def listen():
            with suppress(OSError):
                while far.recv(1 << 20):
                    pass

        near, far = socket.socketpair()
        threads = [threading.Thread(target=target) for target in (talk, listen)]
        for thread in threads:
            thread.start()
        try:
            session = _kernels.Session(near.fileno(), server=True, timeout=60)
            session.setup()
            session.run(session.prepare(self._variant.plan.circuit, self._variant.model)[0], [])
        except _kernels.LinkError:
            return False
        finally:
            near.close()
            for thread in threads:
                thread.join()
            far.close()
        return True


class Plans:
    def __init__(self):
        program = obliq.load(FIXTURE)
        self._weights = program.weights
        self.seeds = [zlib.decompress(program.bundle.public)]

    def feed(self, data):
        with suppress(public.FormatError):
            public.decode_public(data)
        with suppress(public.FormatError, _kernels.PlanError):
            for plan in public.decode_public(zlib.compress(data, 0)).plans:
                if _small(plan.circuit) and all(r.size < _SMALL_BYTES for r in plan.registers):
                    inputs = [np.ones(size, np.int64) for size in plan.circuit.input_sizes]
                    plan.circuit.simulate(self._weights, inputs)


class Bundles:
    """The data is the manifest, and then the private part under a checksum that fits."""

    def __init__(self):
        self._scratch = tempfile.TemporaryDirectory()
        self._folder = Path(self._scratch.name)
        self._manifest = json.loads((FIXTURE / MANIFEST).read_text())
        for path in FIXTURE.glob("*.bin"):
            (self._folder / path.name).write_bytes(path.read_bytes())
        self.seeds = [next(FIXTURE.glob(name)).read_bytes() for name in (MANIFEST, "private-*")]

    def feed(self, data):
        self._load(data)
        digest = hashlib.sha256(data).hexdigest()
        path = self._folder / f"private-{digest[:16]}.bin"
        is_new = not path.exists()
        path.write_bytes(data)
        self._load(json.dumps(self._manifest | {"private_sha256": digest}).encode())
        if is_new:
            path.unlink()

    def _load(self, manifest):
        (self._folder / MANIFEST).write_bytes(manifest)
        with suppress(obliq.InputError):
            program = obliq.load(self._folder)
            program.simulate(np.zeros(program.plan.inputs[0].shape))


TARGETS = {"frames": Frames, "messages": Messages, "plans": Plans, "bundles": Bundles}
