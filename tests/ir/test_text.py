import numpy as np
import pytest
from obliq.compiler import passes
from obliq.ir.builder import Builder, GraphError
from obliq.ir.graph import Graph, Node, Origin, Output


def graph_of(make, name="layer"):
    b = Builder(Origin(name, "Test"))
    x = b.input("x", (2, 10), "float32")
    return Graph((x,), (Output("y", make(b, x), "float32"),))


def test_a_graph_shows_its_public_constants_and_no_secret_one():
    graph = graph_of(lambda b, x: b.add(b.mul(x, np.arange(10.0)), b.constant(7.25, public=False)))
    assert str(graph).splitlines() == [
        "%0 = input(name='x', dtype='float32') : float[2, 10]  # layer",
        "%1 = constant([0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, ... 10 in all]) : float[10]  # layer",  # noqa: E501
        "%2 = mul(%0, %1) : float[2, 10]  # layer",
        "%3 = constant(secret) : float[]  # layer",
        "%4 = add(%2, %3) : float[2, 10]  # layer",
        "output 'y' = %4 : float32",
    ]


def test_a_name_cannot_forge_a_line():
    assert len(str(graph_of(Builder.relu, "a\n%9 = b")).splitlines()) == 3


def test_the_verifier_stops_a_faulty_pass(monkeypatch):
    def faulty(graph):
        (x,) = graph.inputs
        return Graph((x,), (Output("y", Node("relu", (x,), (3,), "float", x.origin), "float32"),))

    monkeypatch.setattr(passes, "PASSES", (faulty,))
    with pytest.raises(GraphError, match="should be float of shape"):
        passes.simplify(graph_of(Builder.relu))
