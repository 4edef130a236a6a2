"""`obliq serve` as a child process, for the demos."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from obliq.errors import PeerError

# The child is ours and its end closes the socket, so a slow machine need not time out.
TIMEOUT = 86_400
_READY = "listening on "


@contextmanager
def server_process(bundle: Path, *options: str) -> Iterator[str]:
    """Yields the address of a server on loopback, and stops the server afterwards."""
    # -P: folders in the working directory must not shadow installed packages.
    command = [sys.executable, "-P", "-m", "obliq", "serve", str(bundle), "--until-stdin-closes"]
    command += ["--listen=127.0.0.1:0", *options]
    command += [f"--{kind}timeout={TIMEOUT}" for kind in ("", "idle-", "phase-")]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
        ) as child,
    ):
        try:
            assert child.stdout is not None
            line = child.stdout.readline()
            if not line.startswith(_READY):
                child.wait()
                log.seek(0)
                last = log.read().strip().rpartition("\n")[2].removeprefix("error: ")
                cause = last or f"it ended with status {child.returncode}; is memory short?"
                raise PeerError(f"The server did not start: {cause}")
            yield line.removeprefix(_READY).strip()
        finally:
            child.kill()
