"""Fuzz targets for everything that parses a peer's or a file's bytes.

Each has seeds and a `feed` that may raise only the parser's own error, which it swallows.
The tests make a short seeded run. For a long one under atheris, see `.ci/fuzz`.
"""

import itertools
import json
import random
import re
import runpy
import socket
import struct
import tempfile
import zlib
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import obliq
import xxhash
from obliq import _kernels
from obliq.bench import make_case
from obliq.plan import InputSpec, Instruction, Layer, OutputSpec, Plan, Register
from obliq.runtime.bundle import public
from obliq.runtime.bundle.folder import MANIFEST
from obliq.runtime.network import wire

from support.relay import Relay
from support.servers import serving

FIXTURE = Path(__file__).parents[1] / "runtime" / "fixtures" / "bundle-v1"
EDGES = [0, 1, 2, 7, 63, 64, 65, 255, 2**12, 2**16, 2**20, 2**24, 2**28]
EDGES += [2**31 - 1, 2**31, 2**32, 2**62, 2**63 - 1, 2**64, -1]
_SMALL_BYTES = 1 << 24
# Fields and the heads of lists; most other numbers are entries of tables.
_LEADING_NUMBER = re.compile(rb"(?<=[:\[])-?\d{1,30}")


def mutate(data, generator):
    """Changes numbers, which keeps JSON valid, or else bytes."""
    data = bytearray(data)
    for _ in range(generator.randint(1, 2)):
        place = generator.randrange(len(data) + 1)
        numbers = list(_LEADING_NUMBER.finditer(bytes(data)))
        if numbers and generator.random() < 0.8:
            number = generator.choice(numbers)
            near = int(number[0]) + generator.choice([-1, 1])
            value = generator.choice(
                [near, int(generator.choice(numbers)[0]), generator.choice(EDGES)]
            )
            if generator.random() < 0.3:
                # A size that changes in all its places may still fit.
                data = bytearray(re.sub(rb'(?<=":)%s(?!\d)' % number[0], b"%d" % value, data))
            else:
                data[number.start() : number.end()] = b"%d" % value
        else:
            cut, added = generator.choices([0, 1, 1, 4], k=2)
            data[place : place + cut] = generator.randbytes(added)
    return bytes(data)


def _small(schedule):
    return (
        schedule.stock_bytes + schedule.offline.bytes + 8 * sum(schedule.input_sizes) < _SMALL_BYTES
    )


def _kernel_frame(payload, lane=0):
    return struct.pack("<Q", len(payload) | lane << 48 | 0xB1 << 56) + payload


class Frames:
    """The same bytes for the parser of the control frames and for that of the kernels'."""

    def __init__(self):
        payloads = {wire.Kind.ACCEPT: b"", wire.Kind.HELLO: bytes(8), wire.Kind.RUN: bytes(14)}
        payloads[wire.Kind.REFUSAL] = b"busy"
        self.seeds = [wire.HEADER.pack(wire.MAGIC, k, len(p)) + p for k, p in payloads.items()]
        early = [_kernel_frame(bytes(lane), lane) for lane in (1, 5, 63)]
        self.seeds += [b"".join(early[:count]) + _kernel_frame(bytes(32)) for count in range(4)]

    def feed(self, data):
        self._feed_control(data[:50_000])
        near, far = socket.socketpair()
        with near, far, suppress(_kernels.LinkError):
            far.sendall(data[:50_000])
            far.shutdown(socket.SHUT_WR)
            _kernels.Session(near.fileno(), server=True, timeout=600).setup()

    def _feed_control(self, data):
        near, far = socket.socketpair()
        with near, far, suppress(wire.FrameError, wire.Closed):
            far.sendall(data)
            far.shutdown(socket.SHUT_WR)
            while True:
                kind, payload = wire.receive(near, tuple(wire.Kind), 600)
                whole = wire.HEADER.pack(wire.MAGIC, kind, len(payload)) + payload
                assert data.startswith(whole)
                data = data[len(whole) :]


class Messages:
    """The kernels' own messages, changed on their way in either direction.

    The data is a list of edits: a piece of the stream, a place in it, a length and a filling byte.
    """

    _PIECES = 400

    def __init__(self):
        self._resources = ExitStack()
        self._server = self._resources.enter_context(serving(obliq.load(FIXTURE)))
        self.seeds = [random.Random(seed).randbytes(6) for seed in range(50)]

    def feed(self, data):
        edits = list(struct.iter_unpack("<HHBc", data[: len(data) // 6 * 6]))
        numbers = itertools.count()

        def change(relay, piece, to_server):
            piece, number = bytearray(piece), next(numbers)
            for index, place, length, filler in edits:
                if index % self._PIECES == number:
                    run = slice(place % len(piece), place % len(piece) + length)
                    piece[run] = filler * len(piece[run])
            return piece

        with (
            Relay(self._server.address, change) as relay,
            suppress(obliq.PeerError, obliq.RangeError),
            obliq.connect(relay.address, timeout=2) as session,
        ):
            session.run(**session.tokenize("good"))

    def __del__(self):
        self._resources.close()


def _plan_of(sketch):
    schedule = sketch.schedule()
    return Plan(
        registers=tuple(Register(*register) for register in sketch.registers),
        instructions=tuple(Instruction(*instruction, 0) for instruction in sketch.instructions),
        layers=(Layer("", "", 0, 0),),
        inputs=tuple(
            InputSpec(f"x{place}", (size,), "int64", 0, 0, 1, False)
            for place, size in enumerate(schedule.input_sizes)
        ),
        outputs=tuple(
            OutputSpec(f"y{place}", (size,), "int64", 0)
            for place, size in enumerate(schedule.output_sizes)
        ),
        has_range_bit=False,
        link="wan",
    )


def _seed_plans():
    """With their weights. The last has every instruction."""
    for name, size in [("rotl", 4), ("psi", 40), ("fable", 64), ("memory", 16)]:
        variant = make_case(name, "lan", count=3, table_size=size).variant
        yield variant.plan, variant.weights
    # By its path, since `kernels` is also the name of a package that transformers installs.
    sketches = runpy.run_path(str(Path(__file__).parents[1] / "kernels" / "sketch.py"))
    secrets = sketches["random_secrets"](0)
    sketch = sketches["every_instruction"](secrets, secrets)
    yield _plan_of(sketch), sketch.weights


class Plans:
    def __init__(self):
        program = obliq.load(FIXTURE)
        self._weights = [program.weights]
        self.seeds = [zlib.decompress(program.bundle.public)]
        for plan, weights in _seed_plans():
            self._weights.append(weights)
            self.seeds.append(
                zlib.decompress(public.encode_public(public.PublicPart((plan,), None)))
            )

    def feed(self, data):
        with suppress(public.FormatError):
            public.decode_public(data)
        with suppress(public.FormatError):
            for plan in public.decode_public(zlib.compress(data, 0), public.CHECK_SECONDS).plans:
                if _small(plan.schedule) and all(r.size < _SMALL_BYTES for r in plan.registers):
                    self._simulate(plan.schedule)

    def _simulate(self, schedule):
        inputs = [np.ones(size, np.int64) for size in schedule.input_sizes]
        for weights in self._weights:
            with suppress(_kernels.PlanError, _kernels.PlacementError):
                schedule.simulate(weights, inputs, _kernels.State())
                return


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
        digest = xxhash.xxh3_128_hexdigest(data)
        path = self._folder / f"private-{digest[:16]}.bin"
        is_new = not path.exists()
        path.write_bytes(data)
        self._load(json.dumps(self._manifest | {"private_xxh128": digest}).encode())
        if is_new:
            path.unlink()

    def _load(self, manifest):
        (self._folder / MANIFEST).write_bytes(manifest)
        with suppress(obliq.InputError, obliq.RangeError):
            program = obliq.load(self._folder)
            program.simulate(**program.tokenize("good"))


TARGETS = {"frames": Frames, "messages": Messages, "plans": Plans, "bundles": Bundles}
