import numpy as np
import pytest
from support.graphs import Compiled, secret, shared

RANDOM = np.random.default_rng(0)


def assert_close(model, x, tolerance=0.005):
    wanted = model.expected(x)
    assert np.abs(model.run(x) - wanted).max() <= tolerance * np.abs(wanted).max()


@pytest.mark.parametrize("scale", [1e-6, 1, 1e3])
def test_weights_of_any_size(scale):
    weights, x = RANDOM.normal(size=(20, 7)) * scale, RANDOM.normal(size=(3, 20))
    assert_close(Compiled(lambda b, x: b.matmul(x, secret(b, weights)), [x]), x)


def test_features_of_very_different_sizes_widen_the_weights():
    sizes = np.geomspace(1e-2, 1e2, 8)
    weights, x = RANDOM.normal(size=(8, 4)) / sizes[:, None], RANDOM.normal(size=(5, 8)) * sizes
    model = Compiled(lambda b, x: b.matmul(x, secret(b, weights)), [x])
    assert any("weight_bits" in instruction.attributes for instruction in model.plan.instructions)
    assert_close(model, x)


@pytest.mark.parametrize("shape", [(4, 6), (3, 4, 6), (2, 1, 4, 6), (2, 3, 4, 6)])
@pytest.mark.parametrize("constant", [True, False])
def test_batch_axes_broadcast(shape, constant):
    other, x = RANDOM.normal(size=shape), RANDOM.normal(size=(2, 3, 5, 4))

    def make(b, x):
        right = secret(b, other)
        if not constant:
            right = b.add(right, b.reshape(b.slice(b.reshape(x, (120,)), 0, 0, 1), (1, 1)))
        return b.matmul(shared(b, x), right)

    assert_close(Compiled(make, [x]), x)


@pytest.mark.parametrize("shape", [(3, 1), (1, 500), (3, 500)])
def test_a_product_of_two_secrets_broadcasts(shape):
    x = RANDOM.normal(size=(3, 500))

    def make(b, x):
        y = b.add(x, secret(b, 0.5))
        return b.mul(b.slice(b.slice(y, 0, 0, shape[0]), 1, 0, shape[1]), b.relu(y))

    assert_close(Compiled(make, [x]), x)


def test_a_quotient_of_values_far_below_the_samples():
    def make(b, x):
        return b.mul(b.slice(x, 0, 0, 1), b.function("reciprocal", b.slice(x, 0, 1, 1)))

    model = Compiled(make, [np.array([[1.0, 2, 3], [1, 2, 3]])], (-1e3, 1e3))
    x = np.array([[0.01, 5, 900], [0.01, -0.01, 1e3]])
    np.testing.assert_allclose(model.run(x), [x[0] / x[1]], rtol=0.01)


def test_integers_are_exact():
    weights, x = RANDOM.integers(-(10**6), 10**6, (5, 3)), RANDOM.integers(-999, 999, (2, 5))
    model = Compiled(lambda b, x: b.matmul(b.mul(x, x), b.constant(weights, public=False)), [x])
    np.testing.assert_array_equal(model.run(x), x * x @ weights)
