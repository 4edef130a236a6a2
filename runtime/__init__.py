"""Runs compiled models: programs, bundles, the client and the server."""

from obliq import _kernels
from obliq.runtime.machine import usable_processors

# The kernels count the cores that they may run on, and know nothing of a quota.
_kernels.set_threads(usable_processors())
