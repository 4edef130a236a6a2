"""Far below the samples an answer is right, or a RangeError that asks for smaller samples."""

import numpy as np
import obliq
import pytest
import torch
from support.accuracy import column_error, compile_quietly
from support.torch_zoo import Formula
from torch import nn
from torch.nn import functional


def dense():
    return nn.Linear(8, 8, bias=False)


MODELS = {
    "layer norm": lambda: nn.Sequential(dense(), nn.ReLU(), dense(), nn.LayerNorm(8)),
    "layer norm of the input": lambda: nn.LayerNorm(8),
    "layer norm after a bias": lambda: nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)),
    "rms norm": lambda: nn.Sequential(dense(), nn.RMSNorm(8)),
    "unit length": lambda: Formula(lambda f, x: functional.normalize(f(x), dim=-1), dense()),
    "unit length of the input": lambda: Formula(lambda x: functional.normalize(x, dim=-1)),
    "shares": lambda: Formula(
        lambda f, x: f(x) / (f(x).abs().sum(-1, keepdim=True) + 1e-9), dense()
    ),
    "standardised": lambda: Formula(
        lambda f, x: f(x) / (f(x).std(-1, keepdim=True) + 1e-6), dense()
    ),
}


@pytest.fixture(scope="module", params=MODELS)
def compiled(request):
    torch.manual_seed(0)
    module, known = MODELS[request.param]().eval(), torch.randn(32, 3, 8)
    program = compile_quietly(module, known[:2], calibration=[known])
    return module, program, module(known).detach().numpy()


def error_on(compiled, x):
    module, program, usual = compiled
    (found,) = program.run(x).outputs.values()
    return column_error(found, module(x).detach(), usual)


@pytest.mark.parametrize("whole", [True, False], ids=["every row", "one row"])
@pytest.mark.sampled(3)
def test_each_decade_below_the_samples(compiled, whole):
    for decade in range(13):
        x = torch.randn(2, 3, 8)
        x[np.s_[:] if whole else np.s_[1, 2]] *= 10.0**-decade
        try:
            assert error_on(compiled, x) < 0.02, decade
        except obliq.RangeError as error:
            assert decade > 1 and "smaller samples" in str(error)


def test_a_row_of_zeros_is_right(compiled):
    x = torch.randn(2, 3, 8)
    x[0, 1] = x[1] = 0
    assert error_on(compiled, x) < 0.02


def test_a_constant_row_into_layer_norm_is_right():
    module = nn.LayerNorm(8).eval()
    program = compile_quietly(module, torch.randn(2, 8))
    assert not program.run(torch.full((2, 8), 0.3)).outputs["output"].any()


def test_labels_of_tiny_inputs_are_not_guessed():
    torch.manual_seed(0)
    module, x = Formula(lambda f, x: f(x).argmax(-1), dense()).eval(), torch.randn(64, 8)
    program = compile_quietly(module, x)
    with pytest.raises(obliq.RangeError, match="smaller samples"):
        program.run(x / 1e5)


def test_a_model_that_shrinks_with_its_input_takes_any_small_one():
    module, x = nn.Sequential(dense(), nn.ReLU(), dense()).eval(), torch.randn(4, 8)
    assert np.abs(compile_quietly(module, x).run(x / 1e9).outputs["output"]).max() < 0.005


@pytest.mark.parametrize(
    ("x", "cure", "layer"), [([1, 1 + 1e-6], "smaller", "share"), ([4, -4], "larger", "growth")]
)
def test_the_simulator_names_the_layer_and_a_client_does_not(x, cure, layer):
    def forward(parts, x):
        gap = parts["gap"](x)
        return parts["share"](gap), parts["growth"](gap)

    parts = {"gap": nn.Linear(2, 1, bias=False), "share": Formula(torch.reciprocal)}
    parts["growth"] = Formula(lambda gap: (4 * gap).exp())
    parts["gap"].weight.data = torch.tensor([[1.0, -1.0]])
    module = Formula(forward, nn.ModuleDict(parts)).eval()
    samples = [torch.tensor([1, 0.0 + shift / 10]) for shift in range(5)]
    program = obliq.compile(module, samples[0], calibration=samples)
    with pytest.raises(obliq.RangeError, match=f"{layer}.*{cure} samples"):
        program.simulate(x)
    with pytest.raises(obliq.RangeError, match=f"{cure} samples") as caught:
        program.run(x)
    assert layer not in str(caught.value)
