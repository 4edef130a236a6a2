"""Which products share a pool, against torch and under the real protocols."""

import numpy as np
import obliq
import pytest
import torch
from obliq.compiler.lowering.parameters import weight_pools
from torch import nn

ROUNDINGS = pytest.mark.parametrize("rounding", ["fast", "hidden"])


def compiled(model, shape, rounding="fast"):
    example, query = torch.randn(2, *shape)
    program = obliq.compile(model.eval(), example, link="wan", rounding=rounding)
    expected = model(query).detach().numpy()
    found = program.run(query).outputs["output"]
    np.testing.assert_allclose(found, expected, atol=0.01 * np.abs(expected).max())
    return program


def layers(count, width):
    return [step for _ in range(count) for step in (nn.Linear(width, width), nn.Tanh())]


@ROUNDINGS
def test_the_layers_of_a_deep_model_fill_the_slots_of_one_product(rounding):
    torch.manual_seed(0)
    plan = compiled(nn.Sequential(*layers(8, 512)), (32, 512), rounding).plan
    pool = max(weight_pools(plan).values(), key=lambda pool: len(pool.weights))
    assert pool.has_slots and len(pool.weights) >= 7
    products = [step for step in plan.instructions if step.op == "pooled"]
    assert any("bits" in step.attributes for step in products) == (rounding == "hidden")


def test_a_layer_that_is_used_again_has_one_copy_of_its_weights():
    torch.manual_seed(0)
    program = compiled(nn.Sequential(*layers(1, 64) * 4), (8, 64))
    assert [array.size for array in program.weights].count(64 * 64) == 1
    ((pool),) = weight_pools(program.plan).values()
    assert pool.rows == 4 * 8
    assert "which layers have the same weights" in program.report().public


def test_other_shapes_take_the_weights_and_the_reply_that_are_there():
    torch.manual_seed(0)

    class Centred(nn.Linear):
        def forward(self, x):
            return super().forward(x - x.mean(0))

    secure = obliq.compile(Centred(96, 96), torch.randn(32, 96))
    other = secure._recompile({"x": np.zeros((24, 96), np.float32)})
    ((first),), ((second),) = (weight_pools(x.plan).values() for x in (secure, other))
    assert secure.weights[first.weights[0]] is other.weights[second.weights[0]]
    assert (first.tile, first.bits) == (second.tile, second.bits)


@ROUNDINGS
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Conv2d(16, 8, 3, padding=1), (1, 16, 30, 30)),
        (lambda: nn.Conv2d(8, 8, 5, stride=2, padding=2), (2, 8, 31, 28)),
        (lambda: nn.Conv2d(8, 4, (3, 2), dilation=(2, 3)), (1, 8, 32, 32)),
        (lambda: nn.Conv2d(12, 12, 3, padding=1, groups=12), (1, 12, 32, 32)),
        (lambda: nn.Conv2d(12, 6, 3, groups=3), (2, 12, 24, 24)),
        (lambda: nn.Conv1d(16, 8, 7, stride=3, padding=3), (1, 16, 1000)),
    ],
    ids=["plain", "strided", "dilated", "depthwise", "grouped", "1d"],
)
@pytest.mark.sampled(3)
def test_a_convolution_masks_each_pixel_about_once(make, shape, rounding):
    torch.manual_seed(0)
    plan = compiled(nn.Sequential(make()), shape, rounding).plan
    (product,) = (step for step in plan.instructions if step.op == "pooled")
    assert plan.registers[product.inputs[0]].size < 1.5 * np.prod(shape)
