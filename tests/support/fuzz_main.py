"""python -m support.fuzz_main TARGET [LIBFUZZER_OPTION]..."""

import random
import sys
import tempfile
import time
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["obliq"]):
    from support.fuzz import TARGETS, mutate


def mutator(data, max_size, seed):
    generator = random.Random(seed)
    if generator.random() < 0.3:
        return atheris.Mutate(data, max_size)
    # The corpus alone would drift to early refusals.
    data = generator.choice([data, generator.choice(target.seeds)])
    return mutate(data, generator)[:max_size]


def feed(data):
    """libFuzzer's own limit is on wall time, which a busy machine would pass."""
    start = time.process_time()
    target.feed(data)
    assert time.process_time() - start < _SLOW_SECONDS, "this input takes too long"


_SLOW_SECONDS = 30
target = TARGETS[sys.argv[1]]()
with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(target.seeds):
        Path(corpus, str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], corpus, *sys.argv[2:]], feed, custom_mutator=mutator)
    atheris.Fuzz()
