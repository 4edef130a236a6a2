"""python -m support.fuzz_main TARGET [LIBFUZZER_OPTION]..."""

import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["obliq"]):
    from support.fuzz import TARGETS, mutate


def mutator(data, max_size, seed):
    generator = random.Random(seed)
    if generator.random() < 0.3:
        return atheris.Mutate(data, max_size)
    # Coverage ends at the kernels' door, so the corpus alone would drift to early refusals.
    data = generator.choice([data, generator.choice(target.seeds)])
    return mutate(data, generator)[:max_size]


target = TARGETS[sys.argv[1]]()
with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(target.seeds):
        Path(corpus, str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], corpus, *sys.argv[2:]], target.feed, custom_mutator=mutator)
    atheris.Fuzz()
