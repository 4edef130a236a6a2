"""Small IR graphs, compiled and run without ONNX."""

import numpy as np
from obliq.compiler.pipeline import compile_graph
from obliq.compiler.settings import Settings
from obliq.ir.builder import Builder
from obliq.ir.evaluate import evaluate
from obliq.ir.graph import Graph, Origin, Output
from obliq.runtime.program import Program

DTYPES = {"float": "float32", "int": "int64", "bool": "bool"}


class Compiled:
    """`make(builder, x)` for an input x like the samples."""

    def __init__(self, make, samples, bounds=None, link="lan", **settings):
        samples = [np.asarray(x, np.float32 if x.dtype.kind == "f" else x.dtype) for x in samples]
        builder = Builder(Origin("test", "Test"))
        x = builder.input("x", samples[0].shape, samples[0].dtype.name)
        y = make(builder, x)
        self.graph = Graph((x,), (Output("y", y, DTYPES[y.kind]),))
        ranges = {"x": bounds} if bounds else {}
        settings = Settings(link, **settings)
        compiled = compile_graph(self.graph, [{"x": x} for x in samples], ranges, settings).variant
        self.plan, self.weights = compiled.plan, compiled.weights
        self.program = Program(compiled.plan, compiled.weights, compiled.error)

    def expected(self, x):
        return evaluate(self.graph, {"x": x})["y"]

    def simulate(self, x):
        return self.program.simulate(x).outputs["y"]

    def run(self, x):
        return self.program.run(x).outputs["y"]


def shared(builder, x):
    """The same value, but split between the parties as it is inside a network."""
    return builder.matmul(x, builder.constant(np.eye(x.shape[-1], dtype="float32"), public=False))


def secret(builder, value):
    return builder.constant(np.asarray(value, np.float32), public=False)
