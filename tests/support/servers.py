"""Servers on loopback, in a thread or as a process, and the command line."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from obliq.runtime.network.address import Address
from obliq.runtime.server.listener import Listener
from obliq.runtime.server.service import Limits, Service

OBLIQ = [sys.executable, "-P", "-m", "obliq"]


def cli(*arguments, check=True, **options):
    done = subprocess.run(
        [*OBLIQ, *map(str, arguments)], capture_output=True, text=True, timeout=900, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode == 0) == check, done.stderr
    return done


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def dial(address):
    return Address.parse(address).dial(10)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass
class Running:
    address: str
    server: Listener
    thread: threading.Thread

    @property
    def service(self):
        return self.server.service

    def is_empty(self):
        return self.service.sessions.used == 0 and self.service.stock.used == 0


@contextmanager
def serving(program, context=None, ot="auto", **limits):
    listener = Address("127.0.0.1", 0).listen()
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    server = Listener(listener, Service(program.bundle, context, Limits(**limits), ot))
    thread = threading.Thread(target=server.serve, daemon=True)
    thread.start()
    try:
        yield Running(address, server, thread)
    finally:
        server.drain()
        thread.join(30)
        assert not thread.is_alive()


@dataclass
class Process:
    address: str
    child: subprocess.Popen
    log: Path

    def events(self, name=None):
        """Fails on a line that is not JSON."""
        events = map(json.loads, self.log.read_text().split("\n")[:-1])
        return [event for event in events if name in (None, event["event"])]

    def resident_bytes(self):
        return int(Path(f"/proc/{self.child.pid}/statm").read_text().split()[1]) * 4096


@contextmanager
def serving_process(folder, log, *options):
    command = [*OBLIQ, "serve", str(folder), "--listen", "127.0.0.1:0", *map(str, options)]
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as child,
    ):
        try:
            line = child.stdout.readline()
            assert line.startswith("listening on 127.0.0.1:"), log.read_text()
            yield Process(line.split()[-1], child, log)
        finally:
            child.kill()
