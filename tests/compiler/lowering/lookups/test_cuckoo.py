import itertools
import math

import numpy as np
import pytest
from obliq._kernels import failure
from obliq.compiler.lowering.lookups import cuckoo


def has_placement(homes):
    holders = {}

    def place(item, seen):
        for home in homes[item]:
            if home not in seen:
                seen.add(home)
                if home not in holders or place(holders[home], seen):
                    holders[home] = item
                    return True
        return False

    return all(place(item, set()) for item in range(len(homes)))


def test_the_bound_is_exact_for_four_items():
    # They fail only by sharing one of the 10 triples of 5 places.
    assert failure.distinct_homes(4, 5) == pytest.approx(10.0**-3)


def test_the_bounds_hold_for_every_choice_of_homes():
    distinct = list(itertools.combinations(range(5), 3))
    parted = list(itertools.product((0, 1), (2, 3), (4, 5)))
    for triples, bound in (
        (distinct, failure.distinct_homes(5, 5)),
        (parted, failure.parted_homes(5, 2)),
    ):
        # By symmetry the first item's homes do not matter.
        choices = [(triples[0], *rest) for rest in itertools.product(triples, repeat=4)]
        share = np.mean([not has_placement(homes) for homes in choices])
        assert 0 < share <= bound < 1


def test_the_bounds_give_up_above_the_load_that_cuckoo_hashing_reaches():
    """That is 91.8%. A bound that counted too few sets would promise more."""
    assert failure.distinct_homes(9200, 10_000) == 1
    assert failure.parted_homes(9200, 3333) == 1
    assert failure.distinct_homes(7500, 10_000) < 2.0**-40


@pytest.mark.parametrize("items", [4, 5, 32, 512, 4096, 16384])
def test_the_fewest_places_are_just_enough(items):
    places = cuckoo.fewest_places(items, 2.0**-41)
    assert failure.distinct_homes(items, places) <= 2.0**-41
    assert failure.distinct_homes(items, places - 1) > 2.0**-41


def test_the_largest_load_is_passed_rarely_enough():
    load = failure.largest_load(1000, 0.1, 1e-6)
    tail = sum(math.comb(1000, k) * 0.1**k * 0.9 ** (1000 - k) for k in range(load + 1, 400))
    assert 1e-9 < tail < 1e-6
