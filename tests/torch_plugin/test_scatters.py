import obliq
import pytest
import torch
from torch import nn
from torch.testing import assert_close

DISTINCT, REPEATED = torch.tensor([[0, 2, 5], [1, 2, 3]]), torch.tensor([[4, 4, 4], [0, 3, 0]])


class Scatters(nn.Module):
    """The source is larger than the indices."""

    def forward(self, x, index, source):
        reduced = [
            x.scatter_reduce(1, index, source, reduction, include_self=include_self)
            for reduction in ("sum", "prod", "mean", "amax", "amin")
            for include_self in (True, False)
        ]
        return *reduced, x.scatter(1, index, source), x.scatter_add(-1, index, source)


class SmallScatters(nn.Module):
    def forward(self, x, index):
        return (
            x.scatter_reduce(0, index, x - 3, "mean"),
            x.scatter(0, index[0], x[1]),
            x[0].scatter_reduce(0, index[0] * 0, x[1], "amax", include_self=False),
        )


def test_every_reduction_holds_for_repeats_that_the_example_lacks():
    generator = torch.Generator().manual_seed(0)
    x, source = torch.randn(2, 6, generator=generator), torch.randn(3, 4, generator=generator)
    model = Scatters().eval()
    secure = obliq.wrap(model, (x, DISTINCT, source))
    assert_close(secure(x, REPEATED, source), model(x, REPEATED, source), atol=0.02, rtol=0)


@pytest.mark.slow
def test_scalars_and_the_mean_of_integers():
    inputs = torch.tensor([-4, 7, 1]), torch.tensor([2, 0, 2])
    model = SmallScatters().eval()
    assert_close(obliq.wrap(model, inputs)(*inputs), model(*inputs))


class Neighbours(nn.Module):
    def forward(self, x, edges):
        return torch.zeros_like(x).index_add(0, edges[1], x[edges[0]])


def test_a_call_may_have_fewer_rows_than_the_example_indexes():
    model, x = Neighbours().eval(), torch.linspace(-1, 1, 12).reshape(6, 2)
    secure = obliq.wrap(model, (x, torch.tensor([[5, 0, 4], [1, 5, 1]])))
    smaller = x[:3], torch.tensor([[2, 0, 1], [0, 2, 0]])
    assert_close(secure(*smaller), model(*smaller), atol=0.01, rtol=0)
