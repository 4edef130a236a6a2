"""No answer mixes weights or comes from stale ones, and the user's module stays as it was."""

import copy
import pickle

import obliq
import pytest
import torch
from obliq.torch_plugin.backend import obliq_backend
from support.torch_zoo import Formula
from torch import nn


@pytest.fixture(autouse=True)
def seeded():
    torch.compiler.reset()
    torch.manual_seed(0)


def assert_close(found, expected):
    torch.testing.assert_close(torch.as_tensor(found), expected.detach(), rtol=0, atol=0.02)


def fused_step(module):
    module(torch.ones(2, 4)).sum().backward()
    torch.optim.AdamW(module.parameters(), lr=0.5, fused=True).step()


CHANGES = {
    "load_state_dict": lambda module: module.load_state_dict(nn.Linear(4, 2).state_dict()),
    "data in place": lambda module: module.weight.data.mul_(-1),
    "new data": lambda module: setattr(module.weight, "data", -module.weight.data),
    "new parameter": lambda module: setattr(module, "bias", nn.Parameter(torch.ones(2))),
    "fused step": fused_step,
}


@pytest.mark.parametrize("route", ["wrap", "torch.compile"])
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.sampled(3)
def test_new_weights_answer_at_every_batch_size(route, change):
    module, x = nn.Linear(4, 2).eval(), torch.randn(5, 4)
    secure = (
        obliq.wrap(module, x) if route == "wrap" else torch.compile(module, backend=obliq_backend)
    )
    secure(x)
    CHANGES[change](module)
    for rows in (x[:3], x):
        assert_close(secure(rows), module(rows))


def test_a_plain_number_of_the_module_is_followed_too():
    module, x = nn.LeakyReLU(0.1).eval(), torch.randn(8)
    secure = obliq.wrap(module, x)
    before = secure.program
    assert secure.program is before
    module.negative_slope = 0.9
    assert_close(secure(x), module(x))


def test_a_program_keeps_the_weights_that_it_was_compiled_with():
    module, x = nn.Linear(4, 2).eval(), torch.randn(5, 4)
    program, expected = obliq.compile(module, x[:2], calibration=[x]), module(x)
    module.weight.data.neg_()
    assert_close(program.run(x).outputs["output"], expected)
    with pytest.raises(obliq.InputError, match="weights have changed"):
        program.run(x[None])


class Counting(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.register_buffer("seen", torch.zeros(4))
        self.calls, self.step = 0, step

    def forward(self, x):
        self.step(self, x)
        return x + self.seen + self.calls


STEPS = {
    "in place": lambda module, x: module.seen.add_(1),
    "through data": lambda module, x: module.seen.data.add_(1),
    "rebound": lambda module, x: setattr(module, "seen", module.seen + x[0]),
    "a maximum that the example leaves": lambda module, x: module.seen.clamp_(min=x[0] - 50),
    "a counter": lambda module, x: setattr(module, "calls", module.calls + 1),
}


@pytest.mark.parametrize("step", STEPS)
def test_a_forward_with_state_is_refused_and_leaves_no_trace(step):
    module = Counting(STEPS[step]).eval()
    with pytest.raises(obliq.UnsupportedModelError, match="keeps nothing between calls"):
        obliq.wrap(module, torch.randn(2, 4))
    assert not module.seen.any() and module.calls == 0


def test_a_buffer_that_a_compiled_forward_updates_is_refused():
    module = Counting(STEPS["in place"]).eval()
    with pytest.raises(obliq.UnsupportedModelError, match="keeps nothing between calls"):
        torch.compile(module, backend=obliq_backend)(torch.randn(2, 4))
    assert not module.seen.any()


def test_what_forward_only_notes_is_not_left_behind():
    module = Counting(lambda module, x: setattr(module, "last", x)).eval()
    x, random_state = torch.randn(2, 4), torch.get_rng_state()
    assert_close(obliq.wrap(module, x)(x), x)
    assert not hasattr(module, "last") and torch.equal(torch.get_rng_state(), random_state)


def test_an_input_changed_in_place_under_torch_compile():
    x = torch.randn(2, 4)
    expected = 2 * x
    result = torch.compile(lambda t: t.mul_(2) + 1, backend=obliq_backend)(x)
    assert_close(x, expected)
    assert_close(result, expected + 1)


@pytest.mark.parametrize("inside", [False, True])
def test_a_model_made_in_inference_mode_and_a_mode_of_torchs(inside):
    with torch.inference_mode():
        module, x = nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2)).eval(), torch.randn(3, 4)
        expected = module(x)
    with torch.inference_mode(inside), torch.no_grad():
        assert_close(torch.compile(module, backend=obliq_backend, mode="max-autotune")(x), expected)
        assert_close(obliq.wrap(module, x)(x), expected)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_wrapped_module_is_a_model_of_its_own(copied):
    module, x = nn.Linear(4, 2).eval(), torch.randn(5, 4)
    secure, expected = obliq.wrap(module, x, calibration=iter([x]), progress=lambda _: 0), module(x)
    secure(x)
    twin = copied(secure)
    module.weight.data.neg_()
    assert_close(twin(x), expected)
    assert_close(twin(x[:2]), expected[:2])


def test_a_wrapped_module_leaves_its_argument_alone():
    x = -torch.ones(3)
    assert_close(obliq.wrap(Formula(torch.relu_).eval(), x)(x), torch.zeros(3))
    assert (x == -1).all()
