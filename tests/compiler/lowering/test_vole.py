import pytest
from obliq.compiler.lowering import vole
from obliq.compiler.lowering.assembler import Form, Wire
from obliq.compiler.lowering.fixed import Context

from tests.test_examples import run


def chosen(link, rows, inner, columns, batch=1):
    context, x = Context(10, link=link), Wire(batch * rows * inner)
    context.assembler.emit([], [x], lambda _: Form("input", {"position": 0}, []))
    sizes = {"batch": batch, "rows": rows, "inner": inner, "columns": columns, "weight": 0}
    context.reveal(vole.cheapest_linear(context, x, sizes), 32, 0)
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


def test_a_linear_model_scores_a_million_rows_by_lpn(capsys):
    assert run("million_rows.py")["error"] <= 0.5
    assert "LPN VOLE in place of RLWE" in capsys.readouterr().out
