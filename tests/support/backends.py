"""The OT back ends, as parameters of a test."""

import pytest
from obliq import _kernels

_NEEDS_EMP = pytest.mark.skipif(
    "emp" not in _kernels.OT_BACKENDS,
    reason="this build lacks emp-ot; see docs/design/ot.md",
)
BACKENDS = ["softspoken", "ferret", pytest.param("emp", marks=_NEEDS_EMP)]
