import copy

import obliq
import pytest
import torch
import transformers
from obliq.torch_plugin.translations import TRANSLATIONS
from support.torch_zoo import ZOO, Formula, trained
from torch import nn
from torch.utils._pytree import tree_flatten


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same(result, expected, tolerance=0.01):
    (got, structure), (wanted, wanted_structure) = tree_flatten(result), tree_flatten(expected)
    assert structure == wanted_structure
    for one, other in zip(got, wanted, strict=True):
        atol = tolerance * float(other.detach().abs().max())
        torch.testing.assert_close(one, other.detach(), rtol=0, atol=atol)


@pytest.mark.parametrize("make", ZOO)
@pytest.mark.sampled(2)
def test_ordinary_models_on_an_input_they_were_not_calibrated_on(make):
    model, inputs = make()
    secure = obliq.wrap(trained(model), inputs(), calibration=[inputs() for _ in range(8)])
    unseen = inputs()
    result, expected = secure(*unseen), model(*unseen)
    assert_same(result, expected)
    assert secure.stats.online.bytes > 0


@pytest.mark.parametrize("family", ["bert", "gpt2", "llama"])
@pytest.mark.sampled(3)
def test_hugging_face_models_with_padding(family):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(family, vocab_size=99, intermediate_size=32, **sizes)
    model = trained(transformers.AutoModel.from_config(config))
    full = {"input_ids": torch.randint(99, (1, 6)), "attention_mask": torch.ones(1, 6).long()}
    secure = obliq.wrap(model, full)
    padded = {"input_ids": torch.randint(99, (1, 6)), "attention_mask": torch.ones(1, 6).long()}
    padded["attention_mask"][0, 4:] = 0
    assert_same(secure(**padded), model(**padded, use_cache=False))


class Structured(nn.Module):
    def __init__(module):
        super().__init__()
        module.layer = nn.Linear(3, 2)

    def forward(module, self, pair, unused=None, *, factor=2):
        y = module.layer(self) * factor
        return {"self": y, "more": [y, (pair[0] > pair[1], y.argmax(1))]}


def test_the_call_and_the_result_keep_their_structure():
    model = Structured().eval()
    x, pair, unused = torch.randn(2, 3), (torch.randn(2), torch.randn(2)), torch.randn(5)
    secure = obliq.wrap(model, {"self": x, "pair": pair, "unused": unused})
    expected = model(x, pair)
    for result in (secure(x, pair, unused), secure(pair=pair, self=x, unused=unused, factor=2)):
        assert result["more"][1][0].tolist() == expected["more"][1][0].tolist()
        assert result["more"][1][1].tolist() == expected["more"][1][1].tolist()
        assert_same(result["self"], expected["self"])
    with pytest.raises(obliq.InputError, match="fixed at 2"):
        secure(x, pair, unused, factor=3)
    with pytest.raises(obliq.InputError, match="compiled for"):
        secure(x, pair)
    with pytest.raises(obliq.InputError, match="do not fit"):
        secure(x, pair, unused, other=x)


def test_other_shapes_than_the_examples():
    model = Formula(lambda layer, x: layer(x).softmax(1), nn.Linear(3, 2)).eval()
    secure = obliq.wrap(model, torch.randn(2, 8, 3))
    for x in (torch.randn(1, 8, 3), torch.randn(5, 8, 3), torch.randn(2, 3, 3)):
        assert_same(secure(x), model(x))
    with pytest.raises(obliq.InputError, match="shape"):
        secure(torch.randn(2, 8, 4))


def test_a_module_in_training_mode_is_evaluated_and_left_unchanged():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
    before, x = copy.deepcopy(model), torch.randn(4, 3)
    with pytest.warns(UserWarning, match="training mode"):
        secure = obliq.wrap(model, x)
    assert all(part.training for part in model.modules())
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert_same(secure(x), before.eval()(x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_float_types_with_int32_ids_and_a_boolean_input(dtype):
    def forward(table, layer, x, ids, flag):
        return torch.where(flag, layer(x), table(ids)).tanh()

    model = Formula(forward, nn.Embedding(9, 4), nn.Linear(3, 4)).to(dtype).eval()
    inputs = torch.randn(2, 3).to(dtype), torch.tensor([8, 0]).int(), torch.rand(2, 4) < 0.5
    assert_same(obliq.wrap(model, inputs)(*inputs), model(*inputs), 0.02)


def test_each_unsupported_node_is_named_by_its_module():
    parts = {"rank": Formula(torch.linalg.det), "warp": Formula(torch.rand_like)}
    model = Formula(lambda p, x: p["rank"](x) + p["warp"](x), nn.ModuleDict(parts)).eval()
    with pytest.raises(obliq.UnsupportedModelError) as caught:
        obliq.wrap(model, torch.randn(2, 2))
    assert "parts.0.rank (Det)" in str(caught.value)
    assert "parts.0.warp (RandomUniformLike)" in str(caught.value)


@pytest.mark.parametrize("forward", [lambda x: x if x.sum() > 0 else -x, lambda x: x[x > 0]])
def test_a_branch_or_a_shape_that_depends_on_the_secret(forward):
    with pytest.raises(obliq.UnsupportedModelError, match="secret"):
        obliq.wrap(Formula(forward).eval(), torch.randn(4))


def test_a_faulty_export_is_caught_by_the_module_itself(monkeypatch):
    # Without obliq's own translation, the exporter drops divisor_override.
    monkeypatch.delitem(TRANSLATIONS, torch.ops.aten.avg_pool2d.default)
    with pytest.raises(obliq.UnsupportedModelError, match="differs from the float model"):
        obliq.wrap(nn.AvgPool2d(2, divisor_override=1).eval(), torch.randn(1, 1, 4, 4))


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (nn.AvgPool2d(2, divisor_override=2), torch.rand(1, 2, 4, 4)),
        (nn.AvgPool2d(3, 2, 1, ceil_mode=True, divisor_override=5), torch.rand(2, 1, 6, 5)),
        (nn.AvgPool3d(2, padding=1, divisor_override=3), torch.rand(1, 1, 3, 4, 4)),
        (nn.LogSigmoid(), torch.linspace(-12, 12, 25)),
        (nn.LogSigmoid(), torch.linspace(-80, 80, 25)),
        (Formula(lambda x: x.softmax(-1).log()), 10 * torch.linspace(-2, 2, 12).reshape(2, 6)),
        (
            Formula(lambda x: nn.functional.affine_grid(x, [1, 1, 3, 4], align_corners=False)),
            torch.rand(1, 2, 3),
        ),
    ],
)
@pytest.mark.sampled(2)
def test_layers_whose_plain_export_would_be_refused(model, x):
    assert_same(obliq.wrap(model.eval(), x)(x), model(x))


def test_a_branch_of_denormal_weights_beside_a_live_one():
    model = Formula(lambda a, b, x: a(x).relu() + b(x).relu(), nn.Linear(4, 3), nn.Linear(4, 3))
    for weight in model.parts[1].parameters():
        weight.data *= 1e-40
    x = torch.randn(8, 4)
    assert_same(obliq.wrap(model.eval(), x)(x), model(x))


def test_an_example_that_the_module_refuses():
    with pytest.raises(obliq.InputError, match="fails on the example"):
        obliq.wrap(nn.Linear(3, 2).eval(), torch.randn(1, 4))
