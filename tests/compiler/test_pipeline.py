from dataclasses import replace

import numpy as np
import pytest
from obliq.compiler import pipeline
from obliq.compiler.settings import Settings
from obliq.ir.builder import Builder
from obliq.ir.graph import Graph, Origin, Output
from support.graphs import Compiled, secret


def test_the_stated_error_covers_every_sample():
    random = np.random.default_rng(0)
    weights, samples = random.normal(size=(16, 4)), random.normal(size=(40, 2, 16))
    samples[1] *= 30
    model = Compiled(lambda b, x: b.matmul(x, secret(b, weights)), list(samples))
    errors = [np.abs(model.simulate(x) - model.expected(x)).max() for x in samples.astype("f4")]
    assert np.argmax(errors) == 1
    assert model.program.error["y"] >= 0.999 * errors[1]


@pytest.mark.parametrize(
    ("link", "count", "tried"),
    [
        ("lan", 8, [(10, 0), (12, 0)]),
        ("lan", 2, [(10, 0), (12, 0), (15, 0)]),
        ("wan", 2, [(10, 0), (11, 1)]),
    ],
)
def test_few_samples_ask_for_a_margin_where_bytes_are_cheap(monkeypatch, link, count, tried):
    errors, seen = iter([0.01, 0.004, 0.001]), []

    def lower(graph, calibration, precision, settings, table_slack, **options):
        seen.append((precision, table_slack))
        return real_lower(graph, calibration, precision, settings, table_slack, **options)

    real_lower, real_measure = pipeline.lower, pipeline._Search._measured
    monkeypatch.setattr(pipeline, "lower", lower)
    monkeypatch.setattr(
        pipeline._Search,
        "_measured",
        lambda *given: replace(real_measure(*given), worst=next(errors)),
    )
    b = Builder(Origin("f", "f"))
    x = b.input("x", (50,), "float32")
    graph = Graph((x,), (Output("y", b.function("gelu", x), "float32"),))
    samples = [{"x": np.linspace(-3, 3, 50, dtype="f4")}] * count
    assert pipeline.compile_graph(graph, samples, {}, Settings(link)).variant.error["y"] < 0.005
    assert seen == tried
