import random

import pytest
from support.fuzz import TARGETS, mutate


@pytest.mark.parametrize(
    ("name", "runs"), [("frames", 2000), ("messages", 20), ("plans", 600), ("bundles", 300)]
)
def test_changed_bytes_raise_only_the_parsers_own_errors(name, runs):
    target, generator = TARGETS[name](), random.Random(name)
    for _ in range(runs):
        target.feed(mutate(generator.choice(target.seeds), generator))
