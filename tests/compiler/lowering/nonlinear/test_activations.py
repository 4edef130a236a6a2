import numpy as np
import pytest
from obliq import RangeError
from obliq.ir.functions import FUNCTIONS
from support.graphs import Compiled, secret

SMOOTH = sorted(name for name, f in FUNCTIONS.items() if f.power is None and name != "exp")


def function(name):
    # The server's offset makes the operand a true sharing.
    return lambda b, x: b.function(name, b.add(x, secret(b, np.full(x.shape, 2.0**-40))))


@pytest.mark.parametrize("reach", [1e-3, 3, 100])
@pytest.mark.parametrize("name", SMOOTH)
def test_a_table_covers_the_declared_range(name, reach):
    x = np.concatenate([np.linspace(-reach, reach, 501), np.linspace(-1, 1, 500) * min(reach, 5)])
    model = Compiled(function(name), [x], (-reach, reach))
    wanted = model.expected(x)
    for found in (model.simulate(x), model.run(x)):
        assert np.abs(found - wanted).max() <= 0.003 * np.abs(wanted).max()


@pytest.mark.parametrize("name", ["gelu", "sigmoid", "tanh", "erf", "silu", "softplus"])
def test_tails_hold_far_beyond_the_samples(name):
    sample = np.random.default_rng(0).normal(size=2001)
    model = Compiled(function(name), [sample], (-3000, 3000))
    x = np.sinh(np.linspace(-8.6, 8.6, 2001))
    assert np.abs(model.run(x) - model.expected(x)).max() < 0.02


def test_the_errors_of_a_convex_table_cancel_in_a_sum():
    x = np.random.default_rng(0).uniform(-0.7, 0.7, (2**12, 4))
    model = Compiled(
        lambda b, x: b.function("gelu", b.matmul(x, secret(b, np.eye(4)))), [x], (-8, 8)
    )
    errors = model.run(x) - model.expected(x)
    assert abs(errors.mean()) < 0.2 * errors.std()


@pytest.mark.parametrize("name", ["reciprocal", "rsqrt", "sqrt", "log"])
def test_the_error_of_a_power_is_relative(name):
    x = np.geomspace(1e-4, 1e5, 400)
    model = Compiled(function(name), [x], (1e-4, 1e5))
    wanted = model.expected(x)
    scale = np.maximum(np.abs(wanted), 1 if name == "log" else 0)
    assert (np.abs(model.run(x) - wanted) / scale).max() < 0.005


def test_a_divisor_may_have_either_sign_but_not_vanish():
    x = np.geomspace(0.01, 100, 50) * np.resize([1, -1], 50)
    model = Compiled(function("reciprocal"), [x])
    np.testing.assert_allclose(model.run(-x), -1 / x, rtol=0.005)
    x[7] = 0
    with pytest.raises(RangeError):
        model.run(x)


@pytest.mark.parametrize("name", ["sqrt", "rsqrt", "log"])
def test_a_negative_operand_is_an_error(name):
    x = np.linspace(0.5, 2, 8)
    model = Compiled(function(name), [x])
    with pytest.raises(RangeError):
        model.run(x - 1)


def test_the_error_of_exp_is_relative_over_a_wide_range():
    x = np.linspace(-8, 12, 300)
    model = Compiled(function("exp"), [x], (-8, 12))
    np.testing.assert_allclose(model.run(x), np.exp(x), rtol=0.005, atol=1e-4)


def test_exp_is_right_or_refused():
    x = np.linspace(-20, 3, 200)
    model = Compiled(function("exp"), [x])
    np.testing.assert_allclose(model.run(x), np.exp(x), atol=0.05)
    with pytest.raises(RangeError):
        model.run(x + 40)
