import numpy as np
import pytest
from support.graphs import Compiled, secret


def largest(b, x):
    return b.max(b.add(x, b.constant(np.arange(x.shape[-1]) % 2, public=False)), -1)


@pytest.mark.parametrize("link", ["lan", "wan"])
@pytest.mark.parametrize("length", [2, 3, 5, 8, 9, 17, 33, 64])
def test_it_is_exact_where_entries_tie(length, link):
    x = np.random.default_rng(length).integers(-3, 3, (20, length))
    x[0] = -(np.arange(length) % 2)
    model = Compiled(largest, [x], (-4, 4), link)
    np.testing.assert_array_equal(model.run(x), model.expected(x))


def test_few_rows_on_a_slow_link_take_larger_groups_and_fewer_rounds():
    def rounds(rows, link):
        x = np.zeros((rows, 32), np.int64)
        return Compiled(largest, [x], (-1000, 1000), link).plan.schedule.online.rounds

    # A comparison, an AND in a group of more than two, and a selection; then the opening.
    assert rounds(8, "wan") == 2 * (2 + 1 + 1) + 1
    assert rounds(20_000, "lan") == 5 * (3 + 1) + 1


def test_a_relu_on_many_values_compares_fewer_bits_at_the_error_of_a_rounding():
    x = np.random.default_rng(0).normal(size=2**15)

    def compiled(rounding):
        model = Compiled(
            lambda b, x: b.relu(b.add(x, secret(b, x.shape[0] * [0.01]))), [x], rounding=rounding
        )
        (sign,) = (step for step in model.plan.instructions if step.op == "negative")
        return sign.attributes["bits"], (model.run(x) - model.expected(x)).std()

    (few, coarse_error), (many, error) = compiled("fast"), compiled("hidden")
    assert few <= many - 3 and coarse_error < 1.5 * error
