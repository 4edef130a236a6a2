"""Each of ONNX's node tests matches, or is among the pinned refusals.

`refused_node_cases.txt` has a line for each: its name, and `rules` if the converter refuses it, or
`fixed-point` if only the compiler does.
"""

import random
from pathlib import Path

import numpy as np
import obliq
import pytest
from obliq.compiler.passes import simplify
from obliq.converters import convert
from obliq.converters.registry import RULES
from obliq.frontend.onnx_reading import at_supported_opset
from obliq.ir.evaluate import evaluate
from support.onnx_node_cases import node_cases

TOLERANCE = 0.01
_LINES = Path(__file__).with_name("refused_node_cases.txt").read_text().splitlines()
REFUSED = dict(map(str.split, _LINES))


def outcomes(cases, answer, tolerance, stages=("rules", "fixed-point")):
    """The cases that match. Fails on any that is wrong, or refused other than as pinned."""
    matched, wrong = [], []
    for case in cases:
        try:
            fault = case.mismatch(answer(case), tolerance)
        except obliq.ObliqError:
            continue
        except Exception as error:
            fault = repr(error)
        if fault:
            wrong.append(f"{case.name}: {fault}")
        else:
            matched.append(case)
    assert not wrong, "\n".join(wrong)
    names = {case.name for case in cases}
    pinned = {name for name in names if REFUSED.get(name) in stages}
    assert names - {case.name for case in matched} == pinned
    return matched


def in_floats(case):
    shapes = {name: np.shape(x) for name, x in case.inputs.items() if isinstance(x, np.ndarray)}
    graph = simplify(convert(at_supported_opset(case.model), shapes))
    outputs = evaluate(graph, case.inputs)
    if not all(np.isfinite(x).all() for x in (*case.inputs.values(), *outputs.values())):
        raise obliq.InputError("Fixed point has no such value.")
    return outputs


def test_the_rules_in_floating_point():
    # Strings and exact thresholds come from the client's views of a table, which `compile` adds.
    of_tables = ("test_ai_onnx_ml_label_encoder", "test_ai_onnx_ml_tree_ensemble")
    of_arrays = [case for case in node_cases() if not case.name.startswith(of_tables)]
    matched = outcomes(of_arrays, in_floats, 1e-4, stages=["rules"])
    assert len(matched) >= 1000
    tested, covered = (
        {case.model.graph.node[0].op_type for case in cases if len(case.model.graph.node) == 1}
        for cases in (of_arrays, matched)
    )
    # The cases of these have NaN in them, no secret input, or a sequence at the boundary.
    untestable = {"Cast", "CastLike", "IsInf", "IsNaN", "Constant", "ConstantOfShape", "Range"}
    untestable |= {"SequenceInsert", "SplitToSequence"}
    assert (tested & RULES.keys()) - covered <= untestable


def simulated(case):
    return obliq.compile(case.model, case.inputs).simulate(**case.inputs).outputs


@pytest.mark.parametrize("step", [4, pytest.param(1, marks=pytest.mark.slow)])
def test_the_simulator(step):
    assert len(outcomes(node_cases()[::step], simulated, TOLERANCE)) >= 1000 / step


@pytest.mark.parametrize("count", [60, pytest.param(None, marks=pytest.mark.slow)])
def test_the_real_protocols(count):
    def private(case):
        return obliq.compile(case.model, case.inputs).run(**case.inputs).outputs

    cases = random.Random(0).sample(node_cases(), count or len(node_cases()))
    assert outcomes(cases, private, TOLERANCE)
