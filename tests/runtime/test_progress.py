import os
import pty
import subprocess
from contextlib import suppress

import numpy as np
from support import tiny
from support.servers import OBLIQ, cli


def test_a_batch_shows_a_bar_on_a_terminal_and_none_in_a_pipe(server, tmp_path):
    np.savez(tmp_path / "x.npz", x=tiny.rows(3))
    arguments = ["query", server.address, "--input", str(tmp_path / "x.npz"), "--json"]
    assert cli(*arguments).stderr == ""

    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [*OBLIQ, *arguments], stdout=subprocess.DEVNULL, stderr=terminal, env=environment
    ) as child:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how a terminal ends
            while piece := os.read(screen, 4096):
                shown += piece
    os.close(screen)
    assert child.returncode == 0
    assert b"Querying" in shown and b"100%" in shown
