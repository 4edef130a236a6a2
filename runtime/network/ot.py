"""The choice of an OT extension, which both parties must share."""

from __future__ import annotations

from typing import Literal, get_args

from obliq import _kernels
from obliq.errors import InputError

Backend = Literal["auto", "softspoken", "ferret", "emp"]
BACKENDS: tuple[str, ...] = get_args(Backend)


def check_backend(name: str) -> None:
    if name not in BACKENDS:
        raise InputError(f"{name!r} is no OT back end. Choose from {', '.join(BACKENDS)}.")
    if name not in _kernels.OT_BACKENDS:
        raise InputError(
            "This build of obliq has no emp-ot. Install emp-ot 0.3 and then obliq again, as "
            "docs/design/ot.md says, or choose another OT back end."
        )
