import copy

import pytest
import torch
from obliq.torch_plugin import backend
from support.torch_zoo import trained
from torch import nn


@pytest.fixture
def wrapped(monkeypatch):
    """The secure modules that the backend makes."""
    made = []

    def recording(*args, **options):
        made.append(wrap(*args, **options))
        return made[-1]

    wrap = backend.wrap
    monkeypatch.setattr(backend, "wrap", recording)
    torch.compiler.reset()
    torch.manual_seed(0)
    return made


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Tanh())


def test_weights_and_buffers_stay_with_the_server_at_any_batch_size(wrapped):
    model = trained(network())
    options = {"calibration": [torch.randn(16, 4)]}
    secure = torch.compile(model, backend=backend.obliq_backend, options=options)
    for size in (3, 3, 5, 2):
        x = torch.randn(size, 4)
        torch.testing.assert_close(secure(x), model(x).detach(), rtol=0, atol=0.01)
    assert len(wrapped) == 3
    assert all(len(module.program.plan.inputs) == 1 and module.stats for module in wrapped)


def test_changed_weights_are_noticed(wrapped):
    model, x = trained(network()), torch.randn(3, 4)
    secure = torch.compile(model, backend=backend.obliq_backend)
    secure(x)
    with torch.no_grad():
        model[0].weight.neg_()
    torch.testing.assert_close(secure(x), model(x).detach(), rtol=0, atol=0.01)


def test_training_mode_gives_evaluation_behaviour(wrapped):
    model, x = network(), torch.randn(3, 4)
    before = copy.deepcopy(model)
    with pytest.warns(UserWarning, match="training mode"):
        result = torch.compile(model, backend=backend.obliq_backend)(x)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(result, before.eval()(x).detach(), rtol=0, atol=0.01)
