"""Rows of the server's table at hashed keys."""

from __future__ import annotations

from obliq.compiler.calibration import Seen
from obliq.compiler.lowering.assembler import TooWideError
from obliq.compiler.lowering.fixed import Constant, Context, Fixed


def lookup(context: Context, keys: Constant, table: Constant, hashes: Fixed, result: Seen) -> Fixed:
    raise TooWideError("no protocol looks rows up by key")
