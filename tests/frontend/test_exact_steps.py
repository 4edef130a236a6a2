"""Step functions of exact operands give torch's own result, at every tie and beside it."""

import obliq
import pytest
import torch
from support.accuracy import compile_quietly
from support.torch_zoo import Formula

_random = torch.Generator().manual_seed(0)
TENTHS = torch.arange(-200, 200) / 10
WHOLE = torch.arange(400.0)
IDS = torch.arange(-5000, 5000, 25)
SIGNS = torch.randint(2, (400,), generator=_random) * 2 - 1
COUNTS = torch.randint(1, 60, (400,), generator=_random) * SIGNS
DIVISORS = COUNTS / 10

CASES = {
    "floor of a product": (lambda x: (x * 10).floor(), TENTHS),
    "ceil of a quotient": (lambda x: (x / 10).ceil(), WHOLE),
    "ceil by a tenth": (lambda x: (x / 0.1).ceil(), TENTHS),
    "round": (lambda x: x.round(), TENTHS),
    "round of a product": (lambda x: (x * 5).round(), TENTHS),
    "cast": (lambda x: (x * 10).long(), TENTHS),
    "cast just below a whole number": (lambda x: x.long(), WHOLE.nextafter(-WHOLE)),
    "trunc after a view": (lambda x: (x * 10).reshape(20, 20).T.trunc(), TENTHS),
    "floor of a root": (lambda x: x.sqrt().floor(), WHOLE),
    "ceil of a root": (lambda x: x.sqrt().ceil(), WHOLE),
    "floor of two secrets": (lambda x, y: (x * y).floor(), TENTHS, DIVISORS),
    "floor of large secrets": (lambda x, y: (x * y).floor(), TENTHS * 90, DIVISORS * 300),
    "floor of a secret quotient": (lambda x, y: (x / y).floor(), TENTHS, DIVISORS),
    "floor division of ids": (lambda x: torch.div(x, 7, rounding_mode="floor"), IDS),
    "division of large ids": (lambda x: torch.div(x, -7, rounding_mode="trunc"), IDS * 99991),
    "floor division of two ids": (lambda x, y: x // y, IDS, COUNTS),
    "floor division of floats": (lambda x: x // 0.1, TENTHS),
    "remainder of ids": (lambda x: x % 7, IDS),
    "remainder of floats": (lambda x: (x % 0.3) < 0.15, TENTHS),
    "remainder of two secrets": (lambda x, y: torch.fmod(x, y) == 0, TENTHS, DIVISORS),
    "a sum of whole numbers": (lambda x: ((x + 3) / 7.0).floor(), IDS),
    "a product equals": (lambda x: x * 10 == 7, TENTHS),
    "a quotient is at least": (lambda x, y: x / y >= 3, TENTHS, DIVISORS),
    "a root is at most": (lambda x: x.sqrt() <= 7, WHOLE),
    "a negated root is below": (lambda x, y: -x.sqrt() < y, WHOLE, COUNTS.float()),
    "two products": (lambda x, y: x * 3 < y * 5, WHOLE, COUNTS.float()),
    "a magnitude is at most": (lambda x: x.abs() <= 0.3, TENTHS),
    "a tiny input is positive": (lambda x: x > 0, torch.tensor([1e-30, -1e-30, 0, 90, 100])),
    "a tiny input is true": (lambda x: x.bool(), torch.tensor([1e-30, -1e-30, 0, 90, 100])),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sampled(3)
def test_torch_and_the_protocols_agree_on_every_entry(name):
    formula, *inputs = CASES[name]
    rounding = "fast" if len(name) % 2 else "hidden"
    program = compile_quietly(Formula(formula).eval(), tuple(inputs), rounding=rounding)
    (found,) = program.run(*inputs).outputs.values()
    assert found.tolist() == formula(*inputs).tolist()


def test_a_list_is_rounded_as_the_model_would_see_it():
    program = obliq.compile(Formula(lambda x: x >= 0.1).eval(), torch.ones(1))
    assert program.run([0.1]).outputs["output"].tolist() == [True]


@pytest.mark.parametrize(
    ("formula", "bad", "message"),
    [
        (lambda x: (1 / x).floor(), 0.0, "too close to 0"),
        (lambda x: (1 / x).floor(), 1e-6, "too large"),
        (lambda x: x.sqrt().floor(), -1.0, "negative"),
    ],
)
def test_a_step_without_a_value_in_range_is_an_error(formula, bad, message):
    program = obliq.compile(Formula(formula).eval(), torch.tensor([0.5, 4.0]))
    with pytest.raises(obliq.RangeError, match=message):
        program.simulate([bad, 1.0])
    with pytest.raises(obliq.RangeError):
        program.run([bad, 1.0])
