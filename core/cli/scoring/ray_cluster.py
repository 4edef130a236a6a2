"""Joins a Ray cluster, or starts one that keeps to this machine."""

from __future__ import annotations

import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from unittest import mock

from obliq.errors import InputError, ObliqError, PeerError
from obliq.runtime.network.address import Address

LOCAL = "local"
_DIAL_SECONDS = 10
# Chunks wait here for an actor. Ray's default is 30% of the memory, which a large file would fill.
_OBJECT_STORE_BYTES = 256 << 20


def require_ray(address: str) -> None:
    if not all(map(find_spec, ("ray", "pyarrow", "pandas"))):
        raise InputError('--ray needs Ray Data. Run pip install "obliq[ray]".')
    if "://" in address or not address:
        raise InputError(
            "Ray Data does not run through Ray Client. Run this on a node of the cluster, with "
            "--ray auto or the head's HOST:PORT."
        )


@contextmanager
def ray_cluster(address: str, workers: int) -> Iterator[None]:
    # Ray reads its settings from the environment when it is imported, and so do its processes.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Its core would print a warning about every actor of Ray Data.
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    if address == LOCAL:
        if "ray" in sys.modules:
            raise ObliqError("Ray is loaded with its own settings. Run `obliq score` by itself.")
        # On any system, this keeps Ray on loopback. It then does not look for its address either.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        # Without a token, any user of this machine could run code in the cluster.
        os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    import ray

    try:
        if address == LOCAL:
            _start(workers)
        else:
            _join(address)
        yield
    finally:
        ray.shutdown()


def _start(workers: int) -> None:
    import ray
    from ray._private import accelerators, node

    # Ray asks a cloud's metadata service about some accelerators, unless it is told of none.
    none = dict.fromkeys(accelerators.get_all_accelerator_resource_names() - {"GPU"}, 0.0)
    # Even with no dashboard and no usage reports, the API server asks three clouds' metadata
    # services where it runs. No option turns that off, and Ray Data does not need the server.
    with mock.patch.object(node.Node, "start_api_server"):
        ray.init(
            LOCAL,
            num_cpus=workers,
            num_gpus=0,
            resources=none,
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )


def _join(address: str) -> None:
    import ray

    try:
        if address != "auto":
            # Ray itself would try a closed port for minutes.
            Address.parse(address).dial(_DIAL_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise PeerError(
            f"Cannot join Ray at {address}: {str(error).rstrip('.')}. Run this on a node of a "
            "running cluster, or give --ray local."
        ) from error
