import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from obliq import RangeError
from obliq.compiler.lowering.bounds import Ball, Bounds, spectral_norm
from support.graphs import Compiled, secret, shared


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(1, 40))
def test_a_product_with_a_matrix_stays_within_its_bounds(seed, inner, columns):
    random = np.random.default_rng(seed)
    weights, center = random.normal(size=(1, inner, columns)), random.normal(size=(1, 1, inner))
    norms = np.linalg.norm(weights, axis=-2, keepdims=True), spectral_norm(weights)
    bounds = Bounds(center - 2, center + 2, Ball(center, 2.0)).times_matrix(weights, *norms)
    # The directions in which each column, and the whole matrix, stretch most.
    directions = np.vstack([weights[0].T, np.linalg.svd(weights[0])[0][:, 0]])
    worst = center + 2 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    results = worst @ weights
    assert (bounds.low - 1e-9 <= results).all() and (results <= bounds.high + 1e-9).all()
    distance = np.linalg.norm(results - bounds.ball.center, axis=-1).max()
    assert distance <= bounds.ball.radius + 1e-9 <= 1.2 * distance + 1e-9


def deep_network(layers):
    def make(b, x):
        for weights in layers:
            x = b.relu(b.matmul(x, secret(b, weights)))
        return x

    return make


def test_extreme_inputs_give_the_answer_or_a_range_error():
    random = np.random.default_rng(1)
    layers = [random.normal(size=(64, 64)) / 6 for _ in range(10)]
    samples = random.normal(size=(4, 4, 64))
    model = Compiled(deep_network(layers), list(samples))
    assert model.plan.has_range_bit
    limit = model.plan.inputs[0].high
    answered = 0
    for scale in (0.1, 0.2, 0.5, 1.0):
        x = scale * limit * np.sign(layers[0].T[:4])
        try:
            found = model.run(x)
        except RangeError:
            continue
        answered += 1
        assert np.abs(found - model.expected(x)).max() < 0.02 * np.abs(model.expected(x)).max()
    assert answered >= 2


@pytest.mark.parametrize("method", ["simulate", "run"])
def test_an_inner_overflow_is_caught_while_the_input_is_in_range(method):
    def make(b, x):
        # In the samples the two columns nearly cancel.
        gap = b.matmul(x, secret(b, [[1.0], [-1.0]]))
        return b.mul(gap, gap)

    random = np.random.default_rng(2)
    base = random.uniform(500, 1000, (8, 16, 1))
    samples = np.concatenate([base, base + random.normal(size=base.shape) / 10], -1)
    model = Compiled(make, list(samples))
    compute = getattr(model, method)
    wanted = model.expected(samples[0])
    assert np.abs(compute(samples[0]) - wanted).max() < 0.02 * wanted.max()
    for gap in np.geomspace(0.5, 2000, 12):
        x = samples[0].astype(np.float32)
        x[3, 1] += gap
        try:
            found = compute(x)
        except RangeError:
            continue
        assert gap < 20
        np.testing.assert_allclose(found[3], model.expected(x)[3], rtol=0.02)


def test_a_failed_check_reveals_only_zeros():
    model = Compiled(lambda b, x: b.function("log", shared(b, x)), [np.linspace(1, 2, 8)[None]])
    fraction = model.plan.inputs[0].fraction
    inputs = [np.array([-1, 1, 1, 2, 2, 2, 2, 2]) << fraction]
    revealed = model.plan.schedule.simulate(model.weights, inputs)
    assert not np.concatenate(revealed).any()


def test_the_plan_is_the_same_for_other_weights_of_the_same_size():
    random = np.random.default_rng(3)
    weights, bias = random.normal(size=(16, 16)), random.normal(size=16)
    samples = list(random.normal(size=(4, 8, 16)))

    def plan_for(order):
        def make(b, x):
            hidden = b.add(b.matmul(x, secret(b, weights[:, order])), secret(b, bias[order]))
            return b.softmax(b.function("gelu", b.normalize(hidden, 1e-5, True)))

        return Compiled(make, samples).plan

    assert plan_for(np.arange(16)) == plan_for(random.permutation(16))
