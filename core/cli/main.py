"""The commands, and how the process ends."""

from __future__ import annotations

import io
import os
import signal
import socket
import sys
import threading
import time
import warnings
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated, NoReturn

import typer
from obliq.cli import bench, convert, demo, inspect, psi, query, score, serve
from obliq.cli.terminal import CONSOLE, say
from obliq.errors import ObliqError

_INTERRUPTED = 128 + signal.SIGINT
_INTERRUPT_GRACE_SECONDS = 1.5

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(convert.convert)
app.command()(inspect.inspect)
app.command()(query.run)
app.command()(serve.serve)
app.command()(query.query)
app.command()(score.score)
app.add_typer(demo.app, name="demo")
app.add_typer(psi.app, name="psi")
app.command()(bench.bench)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"obliq {version('obliq')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Private inference: the server keeps its weights, and the client keeps its input."""


def main() -> None:
    _bound_interrupts()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A finished result must not be lost to the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    try:
        app(prog_name="obliq")
    except ObliqError as error:
        _fail(str(error))
    except MemoryError:
        _fail("Out of memory. Use smaller shapes or a shorter text, or a larger machine.")
    except OSError as error:
        _fail(f"{error}. Check that path or resource, and try again.")
    except KeyboardInterrupt:
        _leave_interrupted()
    except SystemExit as request:
        if request.code == _INTERRUPTED:
            _leave_interrupted()
        raise


def _fail(message: str) -> NoReturn:
    say(f"error: {message}")
    sys.exit(1)


def _leave_interrupted() -> NoReturn:
    """Without waiting for threads that are still inside native code."""
    with suppress(OSError):
        CONSOLE.show_cursor(True)
    os._exit(_INTERRUPTED)


def _bound_interrupts() -> None:
    """Python sees Ctrl-C only between native calls, and those of torch or onnx can be long."""
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach(), warn_on_full_buffer=False)

    def watch() -> None:
        while heard.recv(1) != bytes([signal.SIGINT]):
            pass
        time.sleep(_INTERRUPT_GRACE_SECONDS)
        _leave_interrupted()

    threading.Thread(target=watch, daemon=True).start()
