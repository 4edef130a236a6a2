"""What of a model stands in its public plan."""

import numpy as np
import obliq
import pytest
import torch
from obliq.compiler.lowering.fixed import Constant, LeakError
from onnx.helper import make_node
from support.onnx_models import model, normal
from torch import nn

pytestmark = pytest.mark.filterwarnings("error::obliq.DisclosureWarning")
X = normal(4, 8)


def frozen(body, **values):
    """A file whose weights are Constant nodes, as an export after `torch.jit.freeze` has them."""
    proto = model(f"(float[4,8] x) => (float[4,?] y) {{ {body} }}", **values)
    nodes = [make_node("Constant", [], [w.name], value=w) for w in proto.graph.initializer]
    nodes += proto.graph.node
    proto.graph.ClearField("initializer")
    proto.graph.ClearField("node")
    proto.graph.node.extend(nodes)
    return proto


# Each reads weights from `w`, which gives a shape's worth of them.
ARCHITECTURES = {
    "a head's bias": lambda w: ("h = MatMul(x, a) y = Add(h, b)", {"a": w(8, 1), "b": w(1)}),
    "a slope": lambda w: ("h = MatMul(x, a) y = PRelu(h, b)", {"a": w(8, 8), "b": w(1)}),
    "a temperature": lambda w: ("h = Div(x, b) y = Softmax(h)", {"b": abs(w(1)) + 0.5 * w(1) ** 2}),
    "a threshold": lambda w: ("g = Greater(x, b) y = Where(g, x, c)", {"b": w(1), "c": w(1)}),
    "a clip": lambda w: ("y = Max(x, b)", {"b": w(1)}),
    "a norm in a logarithm": lambda w: (
        "h = MatMul(x, a) s = ReduceSumSquare(h, last) e = Add(s, tiny) y = Log(e)",
        {"a": w(8, 8), "last": [1], "tiny": 1e-8},
    ),
    "a learned epsilon": lambda w: (
        "q = Mul(x, x) m = ReduceMean(q, last) e = Add(m, b) r = Sqrt(e) y = Div(x, r)",
        {"last": [1], "b": 0.01 * abs(w(1))},
    ),
    "a quotient": lambda w: (
        "h = MatMul(x, a) p = Abs(h) q = Add(p, b) y = Div(x, q)",
        {"a": w(8, 8), "b": abs(w(8))},
    ),
    "exponentials": lambda w: ("h = MatMul(x, a) e = Exp(h) y = Sqrt(e)", {"a": w(8, 8) / 4}),
    "a small transformer": lambda w: (
        "n = LayerNormalization(x, g, b) h = MatMul(n, a) u = Gelu(h) t = Transpose(u)"
        " s = MatMul(u, t) p = Softmax(s) y = MatMul(p, x)",
        {"g": w(8), "b": w(8), "a": w(8, 8) / 16},
    ),
}


def nudged_plan(name, seed, nudge):
    draws, noise = np.random.default_rng(seed), np.random.default_rng(seed + 1)

    def weights(*shape):
        return draws.normal(size=shape) * (1 + nudge * noise.uniform(0.5, 1, shape))

    body, values = ARCHITECTURES[name](weights)
    return obliq.compile(frozen(body, **values), X).plan


def formats_of(plan):
    """The widths, the scales, and the powers of two that a table's range is made of."""
    sizes = ("shift", "bits", "cell_bits", "top_bits", "degree")
    steps = [(step.op, [step.attributes.get(name) for name in sizes]) for step in plan.instructions]
    return plan.registers, plan.layers, plan.inputs, plan.outputs, steps


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_nudged_weights_give_the_same_plan_unless_a_format_changed(name):
    pairs = [[nudged_plan(name, seed, nudge) for nudge in (0, 0.002)] for seed in range(4)]
    alike = [pair for pair in pairs if formats_of(pair[0]) == formats_of(pair[1])]
    assert len(alike) >= 2
    assert all(first == second for first, second in alike)


class Learned(nn.Module):
    def __init__(self, compute):
        super().__init__()
        self.compute = compute
        self.p = nn.Parameter(torch.tensor(1.37))
        self.importance = nn.Parameter(torch.tensor([3.0, 1, 4, 1.5, 5, 9, 2, 6]))
        self.eval()

    def forward(self, x):
        return self.compute(self, x)


def public_values(program):
    return {item["name"]: item["value"] for item in program.report().to_dict()["public_values"]}


@pytest.mark.parametrize(
    ("compute", "name", "value"),
    [
        (lambda m, x: (x.abs() + 1).pow(m.p), "p, as the exponent", pytest.approx(1.37)),
        (
            lambda m, x: x[:, m.importance.argsort()],
            "importance, as the indices",
            [1, 3, 6, 0, 2, 4, 7, 5],
        ),
    ],
    ids=["exponent", "order"],
)
def test_what_cannot_be_secret_is_a_warning_and_is_listed(compute, name, value):
    with pytest.warns(obliq.DisclosureWarning, match=name):
        program = obliq.compile(Learned(compute), X)
    (listed,) = (found for key, found in public_values(program).items() if key.startswith(name))
    assert np.ravel(listed).tolist() == value if isinstance(value, list) else listed == value
    assert name in str(program.report())


def test_a_literal_of_the_code_is_listed_and_a_parameter_is_not():
    program = obliq.compile(Learned(lambda m, x: torch.tanh(x * 0.731) * m.p), X)
    assert list(public_values(program).values()) == [pytest.approx(0.731)]


def test_a_range_of_initializers_stays_secret():
    def plan(start):
        text = "(float[4,8] x) => (float[4,8] y) { r = Range(a, b, c) y = Add(x, r) }"
        return obliq.compile(model(text, a=start, b=start + 7.5, c=1.0), X).plan

    assert plan(0.31) == plan(0.32)


def test_a_frozen_mask_stays_secret():
    masks = np.random.default_rng(0).random((2, 8)) < 0.5
    plans = [obliq.compile(frozen("y = Where(m, x, z)", m=m, z=0.0), X).plan for m in masks]
    assert plans[0] == plans[1]


def test_a_secret_constant_cannot_be_emitted():
    with pytest.raises(LeakError):
        Constant(np.ones(2), public=False).in_plan(0)


def test_the_tokenizer_and_the_labels_are_listed(text_bundle):
    listed = public_values(obliq.load(text_bundle))
    assert listed["labels"] == ["NO", "YES"] and "tokenizer" in listed
