"""Where rows are independent, a range failure costs only its row."""

import numpy as np
import obliq
import pytest
import torch
from support.relay import Relay
from support.servers import serving


class Quotient(torch.nn.Module):
    """It divides by a number that is tiny where the first entry of a row is."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        divisor = x.flatten(1)[:, :1]
        return self.inner(x).flatten(1) / divisor


class Attention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=True)

    def forward(self, x):
        return self.layer(x)


def network(*layers):
    return torch.nn.Sequential(*layers)


MODELS = {
    "mlp": (lambda: network(torch.nn.Linear(6, 9), torch.nn.GELU(), torch.nn.Linear(9, 2)), (6,)),
    "convolution": (
        lambda: network(
            torch.nn.Conv2d(2, 3, 3),
            torch.nn.ReLU(),
            torch.nn.GroupNorm(1, 3),
            torch.nn.MaxPool2d(2),
        ),
        (2, 6, 6),
    ),
    "attention": (Attention, (3, 8)),
}


def rows(count, shape, seed):
    x = np.random.default_rng(seed).normal(size=(count, *shape)).astype(np.float32)
    x.reshape(count, -1)[:, 0] = 1 + np.abs(x.reshape(count, -1)[:, 0])
    return x


def compiled(name, batch):
    torch.manual_seed(0)
    make, shape = MODELS[name]
    model = Quotient(make()).eval()
    return (
        model,
        obliq.compile(model, rows(batch, shape, 0), calibration=[rows(32, shape, 1)]),
        shape,
    )


def assert_only_these_failed(error, failed, model, x):
    assert error.rows == failed
    assert str(failed) in str(error)
    (found,), others = error.result.outputs.values(), np.delete(np.arange(len(x)), failed)
    wanted = model(torch.from_numpy(x[others])).detach().numpy()
    assert np.abs(found[others] - wanted).max() < 0.02 * np.abs(wanted).max()
    assert np.isnan(found[failed]).all()


@pytest.mark.parametrize("name", MODELS)
def test_a_served_batch(name):
    model, program, shape = compiled(name, 4)
    good = rows(10, shape, 2)
    bad = good.copy()
    # Two fail inside the model, and the client sees that the third is too large.
    bad.reshape(10, -1)[[1, 9], 0], bad[6] = 1e-9, 1e6
    seen = []
    with serving(program) as server:
        for x in (good, bad):
            with Relay(server.address) as relay, obliq.connect(relay.address) as session:
                try:
                    session.run(x)
                except obliq.RangeError as error:
                    assert_only_these_failed(error, [1, 6, 9], model, x)
                    seen.append("failed")
            seen.append((len(relay.to_server), len(relay.to_client)))
    assert seen == [seen[0], "failed", seen[0]]


@pytest.mark.parametrize("call", ["run", "simulate"])
def test_a_program_that_compiles_again_for_a_large_batch(call):
    model, program, shape = compiled("mlp", 1)
    x = rows(300, shape, 2)
    x[[17, 299], 0] = 1e-9
    with pytest.raises(obliq.RangeError, match="too close to 0") as caught:
        getattr(program, call)(x)
    assert_only_these_failed(caught.value, [17, 299], model, x)

    x[100:] = 1e6
    with pytest.raises(obliq.RangeError) as caught:
        getattr(program, call)(x)
    assert (caught.value.rows, caught.value.result) == (list(range(100, 300)), None)


def test_rows_that_interact_fail_together():
    class Shares(torch.nn.Module):
        def forward(self, x):
            return x / x.sum(0)

    program = obliq.compile(Shares(), 1 + torch.rand(3, 2))
    with pytest.raises(obliq.RangeError) as caught:
        program.run(np.array([[1, 1], [-1, 1], [0, 1]], np.float32))
    assert (caught.value.rows, caught.value.result) == ([], None)
