from dataclasses import replace

import numpy as np
import pytest
from obliq.errors import InputError
from obliq.ir.builder import Builder, GraphError, is_public, value_of
from obliq.ir.evaluate import evaluate
from obliq.ir.graph import Graph, Origin, Output
from obliq.ir.verify import verify

b = Builder(Origin("test", "Test"))
x = b.input("x", (2, 3), "float32")
bit = b.input("bit", (2, 1), "bool")


def graph_of(node, *inputs):
    return Graph(inputs, (Output("y", node, "float32"),))


def test_a_folded_constant_is_secret_if_any_operand_is():
    secret, public = b.constant([1.0, 2.0], public=False), b.lift(3.0)
    assert is_public(b.mul(public, public))
    assert not is_public(b.mul(secret, public))
    assert value_of(b.mul(secret, public)).tolist() == [3, 6]


def test_only_public_values_steer_the_form_of_the_graph():
    assert b.mul(x, 1.0) is x
    product = b.mul(x, b.constant(np.ones((2, 3)), public=False))
    assert product.op == "mul"
    assert product.inputs[1].shape == (2, 3)
    assert b.where(b.constant(True, public=False), x, 0.0).op == "where"


def test_steps_that_undo_each_other_vanish():
    assert b.reshape(b.reshape(x, [6]), [2, -1]) is x
    assert b.transpose(b.transpose(x, [1, 0]), [1, 0]) is x
    assert b.take(b.take(x, 1, [2, 1, 0]), 1, [-1, -2, -3]) is x
    assert b.negate(b.negate(bit)) is bit
    assert b.less(0.5, b.cast(bit, "float")) is bit


def test_logic_is_done_before_a_broadcast():
    negated = b.negate(b.broadcast(bit, (2, 50)))
    assert (negated.op, negated.inputs[0].shape) == ("broadcast", (2, 1))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: b.add(x, np.ones(2)), "do not broadcast"),
        (lambda: b.matmul(x, x), "cannot be multiplied"),
        (lambda: b.reshape(x, [4, -1]), "cannot take the shape"),
        (lambda: b.take(x, 1, [3]), "outside an axis"),
        (lambda: b.sum(x, 2), "no axis 2"),
        (lambda: b.broadcast(x, (2**30, 2, 3)), "past the limit"),
    ],
)
def test_an_impossible_step_is_refused(build, message):
    with pytest.raises(GraphError, match=message):
        build()


def test_the_verifier_finds_a_wrong_shape_and_a_stray_input():
    verify(graph_of(b.relu(x), x))
    with pytest.raises(GraphError, match="should be float of shape"):
        verify(graph_of(replace(b.relu(x), shape=(3, 2)), x))
    with pytest.raises(GraphError, match="not among the graph's inputs"):
        verify(graph_of(b.relu(x)))


def test_the_evaluator_shows_each_computed_value_in_order():
    seen = []
    graph = graph_of(b.sum(b.mul(x, 2.0), 1), x)
    evaluate(graph, {"x": np.ones((2, 3))}, lambda node, value: seen.append((node.op, value.max())))
    assert seen == [("input", 1), ("mul", 2), ("sum", 6)]


@pytest.mark.parametrize(("empty_rows", "filler"), [("uniform", 1 / 3), ("zero", 0)])
def test_a_softmax_row_with_nothing_kept(empty_rows, filler):
    graph = graph_of(b.softmax(x, bit, empty_rows), x, bit)
    result = evaluate(graph, {"x": np.log([[1, 1, 2]] * 2), "bit": [[True], [False]]})["y"]
    np.testing.assert_allclose(result, [[0.25, 0.25, 0.5], [filler] * 3], rtol=1e-6)


def test_an_id_outside_its_table_is_an_input_error():
    ids = b.input("ids", (1,), "int64")
    graph = graph_of(b.gather(b.lift(np.eye(3)), ids), ids)
    assert evaluate(graph, {"ids": [-1]})["y"].tolist() == [[0, 0, 1]]
    with pytest.raises(InputError, match="outside the table"):
        evaluate(graph, {"ids": [3]})
