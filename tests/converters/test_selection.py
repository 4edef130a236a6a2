"""TopK on rows that are long enough to be cut into groups."""

import numpy as np
import obliq
import pytest
from onnx import parser


def top_k(shape, count, example, kind="float"):
    model = parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 17]> top ({kind}{list(shape)} x) '
        f"=> ({kind}[] values, int64[] places) <int64[1] k = {{{count}}}> "
        "{ values, places = TopK(x, k) }"
    )
    return obliq.compile(model, example)


@pytest.mark.parametrize(("shape", "count"), [((256,), 2), ((2, 1, 1413), 3), ((1, 2100), 16)])
def test_the_first_of_equal_entries_wins(shape, count):
    generator = np.random.default_rng(0)
    rising = np.broadcast_to(np.arange(shape[-1]) - 500, shape)
    program = top_k(shape, count, rising, "int64")
    ties = [generator.integers(-spread, 1, shape) for spread in (0, 3, 200, 200, 900)]
    for number, x in enumerate([*ties, rising, -rising]):
        outputs = (program.run if number == 2 else program.simulate)(x).outputs
        places = np.argsort(-x, kind="stable")[..., :count]
        np.testing.assert_array_equal(outputs["places"], places)
        np.testing.assert_array_equal(outputs["values"], np.take_along_axis(x, places, -1))


def test_five_of_many_cost_little_more_than_one():
    x = np.random.default_rng(0).normal(size=(2, 1, 20_000)).astype(np.float32)
    one, five = (top_k((1, 20_000), count, x[0]) for count in (1, 5))
    outputs = five.run(x[1]).outputs
    np.testing.assert_array_equal(outputs["places"], np.argsort(-x[1])[:, :5])
    np.testing.assert_allclose(outputs["values"], -np.sort(-x[1])[:, :5], atol=1e-3)
    first, all_five = one.report().totals, five.report().totals
    assert all_five.offline_bytes < 3 * first.offline_bytes
    assert all_five.rounds < 3 * first.rounds


def test_equal_values_of_the_greatest_width_still_get_one_order():
    """A rounding for each comparison would rank them in a circle."""
    model = parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 17]> top (double[1,256] x) '
        "=> (double[] values, int64[] places) <int64[1] k = {2}, double least = {0.5}, "
        "double far = {-100000}> { is_small = Less(x, least) wide = Where(is_small, far, x) "
        "values, places = TopK(wide, k) }"
    )
    program = obliq.compile(model, np.random.default_rng(0).normal(size=(1, 256)))
    for value in np.linspace(0.7, 3, 20):
        x = np.where(np.arange(256) % 3, value, 0)
        outputs = program.simulate(x[None]).outputs
        assert len({*outputs["places"][0]}) == 2
        assert x[outputs["places"][0]].tolist() == [value] * 2
        np.testing.assert_allclose(outputs["values"], value, atol=0.01)
