"""Ids and strings that the lookups' public hashes give the same three buckets."""

from collections import defaultdict

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

# With so many buckets, four items fail to find places once in 2^42 queries.
BUCKETS = 50
ROWS = 6000


def stream(key, words):
    """The kernels' `Prg` with that seed."""
    counters = np.zeros((-(-words // 2), 2), np.uint64)
    counters[:, 0] = np.arange(len(counters))
    blocks = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(counters.tobytes())
    return np.frombuffer(blocks, np.uint64)[:words]


def four_alike(draws_by_item):
    alike = defaultdict(list)
    for item, draws in enumerate(draws_by_item):
        free = list(range(BUCKETS))
        items = alike[frozenset(free.pop(draw) for draw in draws)]
        items.append(item)
        if len(items) == 4:
            return items
    raise AssertionError("no four items share their buckets")


def colliding_ids():
    hashes = stream(np.array([ROWS, BUCKETS], np.uint64).tobytes(), 3 * ROWS).reshape(-1, 3)
    return four_alike((hashes % np.array([BUCKETS, BUCKETS - 1, BUCKETS - 2], np.uint64)).tolist())


def colliding_strings():
    strings = np.random.default_rng(0).integers(-(2**15), 2**15, (20_000, 8), np.int16)

    def draws(string):
        fraction = int.from_bytes(stream(string.tobytes(), 2).tobytes(), "little")
        for count in (BUCKETS, BUCKETS - 1, BUCKETS - 2):
            draw, fraction = divmod(fraction * count, 2**128)
            yield draw

    return strings[four_alike(map(draws, strings))]
