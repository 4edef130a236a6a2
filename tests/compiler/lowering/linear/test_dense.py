import pytest
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.linear import dense
from obliq.plan.instructions import Linear

from tests.test_examples import run


def chosen(link, rows, inner, columns, batch=1):
    context = Context(10, link=link)
    x = context.assembler.input(0, batch * rows * inner)
    product = Linear(batch, rows, inner, columns, weight=0)
    context.assembler.reveal(dense.cheapest_linear(context, x, product), 32, 0)
    return context.assembler.finish()[1][1].op


@pytest.mark.parametrize(
    ("shape", "lan", "wan"),
    [
        ((10**6, 1, 1), "lpn_linear", "lpn_linear"),
        ((10**5, 8, 1), "linear", "lpn_linear"),
        ((10**4, 8, 1), "linear", "linear"),
        ((10**6, 64, 16), "linear", "lpn_linear"),
        ((10**6, 2, 17), "linear", "linear"),
        ((10**6, 1, 1, 2), "linear", "linear"),
        ((128, 768, 768), "linear", "linear"),
    ],
)
def test_lpn_is_for_few_weights_and_many_rows(shape, lan, wan):
    assert (chosen("lan", *shape), chosen("wan", *shape)) == (lan, wan)


@pytest.mark.slow
def test_a_linear_model_scores_a_million_rows_by_lpn(capsys):
    assert run("million_rows.py")["error"] <= 0.5
    assert "LPN VOLE in place of RLWE" in capsys.readouterr().out
