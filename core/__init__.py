"""Private inference for PyTorch and ONNX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from obliq.errors import (
    AccuracyWarning,
    DisclosureWarning,
    InputError,
    ObliqError,
    PeerError,
    RangeError,
    UnsupportedModelError,
)

if TYPE_CHECKING:
    from obliq.compilation import compile
    from obliq.hashing import hash_keys
    from obliq.runtime.client.session import Session, connect
    from obliq.runtime.program import Program, load
    from obliq.runtime.scoring.scorer import Scorer
    from obliq.runtime.serving import Server, serve
    from obliq.runtime.stats import Result, Stats
    from obliq.torch_plugin import wrap
    from obliq.torch_plugin.keyed_embedding import KeyedEmbedding

__all__ = [
    "AccuracyWarning",
    "DisclosureWarning",
    "InputError",
    "KeyedEmbedding",
    "ObliqError",
    "PeerError",
    "Program",
    "RangeError",
    "Result",
    "Scorer",
    "Server",
    "Session",
    "Stats",
    "UnsupportedModelError",
    "compile",
    "connect",
    "hash_keys",
    "load",
    "serve",
    "wrap",
]

# Imported on first use: a client needs neither torch nor onnx, and both load slowly.
_HOMES = {
    "KeyedEmbedding": "obliq.torch_plugin.keyed_embedding",
    "Program": "obliq.runtime.program",
    "Result": "obliq.runtime.stats",
    "Scorer": "obliq.runtime.scoring.scorer",
    "Server": "obliq.runtime.serving",
    "Session": "obliq.runtime.client.session",
    "Stats": "obliq.runtime.stats",
    "compile": "obliq.compilation",
    "connect": "obliq.runtime.client.session",
    "hash_keys": "obliq.hashing",
    "load": "obliq.runtime.program",
    "serve": "obliq.runtime.serving",
    "wrap": "obliq.torch_plugin",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'obliq' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
