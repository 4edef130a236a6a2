import runpy
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import obliq
import pytest
import torch
from obliq import InputError, KeyedEmbedding, UnsupportedModelError, hash_keys
from support.servers import serving
from torch import nn
from torch.testing import assert_close

KEYS = [f"user-{number}" for number in range(500)]
WEIGHT = torch.randn(500, 3, generator=torch.Generator().manual_seed(0))
ASKED = ["user-7", "nobody", "user-499", "user-7", "", "User-7"]
ROWS = WEIGHT[[7, 0, 499, 7, 0, 0]] * torch.tensor([[1], [0], [1], [1], [0], [0]])


class Scorer(nn.Module):
    def __init__(self, keys=KEYS, weight=WEIGHT):
        super().__init__()
        torch.manual_seed(0)
        self.features = KeyedEmbedding(keys, weight)
        self.head = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 1))

    def forward(self, user, x):
        return self.head(torch.cat([self.features(user), x], -1))


def query(strings):
    return hash_keys(strings), torch.linspace(-1, 1, 2 * len(strings)).reshape(-1, 2)


@pytest.fixture(scope="module")
def secure():
    return obliq.wrap(Scorer().eval(), query(["no one", "nor this"]))


def test_the_hash_never_changes():
    """Saved models hold hashes. This is BLAKE2b-128 with the personalisation "obliq keys 1"."""
    assert hash_keys(["é"]).tolist() == [[8942, -11367, -16343, 7274, -15453, 31606, -10579, 5004]]


def test_a_client_hashes_without_torch():
    code = "import obliq, sys; print(obliq.hash_keys(['é']).tolist(), 'torch' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-P", "-c", code], text=True)
    assert output == f"{hash_keys(['é']).tolist()} False\n"


def test_hashes_keep_the_shape_of_the_strings():
    assert hash_keys([]).shape == (0, 8)
    assert_close(hash_keys([ASKED[:3], ASKED[3:]]), hash_keys(iter(ASKED)).reshape(2, 3, 8))
    assert_close(hash_keys(np.array(ASKED)), hash_keys(ASKED))
    assert len(hash_keys(["a", "a\0", "a ", "\ud800"]).unique(dim=0)) == 4


@pytest.mark.parametrize(
    "strings", ["one", np.array("one"), 5, [1, 2], [b"a"], [None], [["a"], ["b", "c"]]]
)
def test_only_strings_are_hashed(strings):
    with pytest.raises(InputError, match=r"string|lengths"):
        hash_keys(strings)


def test_plain_pytorch():
    module = KeyedEmbedding(KEYS, WEIGHT)
    assert_close(module(hash_keys(ASKED)), ROWS)
    assert_close(module(hash_keys([ASKED, ASKED]).numpy()), torch.stack([ROWS, ROWS]))
    assert module(hash_keys([])).shape == (0, 3)
    other = KeyedEmbedding([f"other-{key}" for key in KEYS], -WEIGHT)
    other.load_state_dict(module.state_dict())
    assert_close(other(hash_keys(ASKED)), ROWS)


@pytest.mark.parametrize("how", ["plain", "wrapped"])
def test_strings_have_a_bit_for_found(how):
    class Finder(KeyedEmbedding):
        def forward(self, user):
            return super().forward(user, return_found=True)

    module = Finder(KEYS, WEIGHT).eval()
    rows, found = (module if how == "plain" else obliq.wrap(module, hash_keys(ASKED)))(
        hash_keys(ASKED)
    )
    assert_close(rows, ROWS, atol=0.005, rtol=0)
    assert found.tolist() == [True, False, True, True, False, False]


def test_the_rows_that_matched_get_gradients():
    module = KeyedEmbedding(KEYS, WEIGHT)
    module(hash_keys(ASKED)).sum().backward()
    expected = torch.zeros(500, 3)
    expected[7], expected[499] = 2, 1
    assert_close(module.weight.grad, expected)


@pytest.mark.parametrize(
    ("keys", "weight", "message"),
    [
        (["a", "b", "a"], torch.ones(3, 2), "'a' is a duplicate, at 0 and 2"),
        (map(str, range(2**20 + 1)), torch.ones(1, 1), "limit is 1,048,576"),
        ([], torch.ones(0, 2), "empty"),
        ("ab", torch.ones(2, 2), "list of strings"),
        (["a", 2], torch.ones(2, 2), "not a string"),
        (["a", "b"], torch.ones(3, 2), "one row"),
        (["a", "b"], torch.ones(2), "one row"),
        (["a"], [["x"]], "numbers"),
    ],
)
def test_bad_keys_and_weights_are_named(keys, weight, message):
    with pytest.raises(InputError, match=message):
        KeyedEmbedding(keys, weight)


@pytest.mark.parametrize("wrong", [["user-7"], torch.tensor([7]), torch.ones(1, 8)])
def test_anything_but_hashes_is_refused(wrong):
    with pytest.raises(InputError, match="hash_keys"):
        KeyedEmbedding(KEYS, WEIGHT)(wrong)


@pytest.mark.parametrize("strings", [ASKED[:2], ASKED[:3]])
def test_wrapped_with_an_example_that_only_misses(secure, strings):
    assert_close(secure(*query(strings)), Scorer()(*query(strings)), atol=5e-3, rtol=0)
    assert "psi" in secure.program.report().nodes[2].protocol


def test_saved_loaded_and_served(secure, tmp_path):
    secure.program.save(tmp_path)
    with serving(obliq.load(tmp_path)) as running, obliq.connect(running.address) as session:
        result = session.run(*query(ASKED[:5]))
    expected = Scorer()(*query(ASKED[:5])).detach()
    assert_close(torch.from_numpy(result.outputs["output"]), expected, atol=5e-3, rtol=0)


def test_the_plan_is_the_same_for_other_keys(secure):
    """Here the example's strings are keys, with the most unusual rows."""
    keys = [f"other-{key}" for key in KEYS]
    keys[WEIGHT.norm(dim=1).argmin()], keys[WEIGHT.norm(dim=1).argmax()] = "no one", "nor this"
    other = obliq.compile(Scorer(keys).eval(), query(["no one", "nor this"]))
    assert other.error == secure.program.error
    assert zlib.decompress(other.bundle.public) == zlib.decompress(secure.program.bundle.public)


def test_torch_compile():
    torch.compiler.reset()
    compiled = torch.compile(Scorer().eval(), backend="obliq", fullgraph=True)
    assert_close(compiled(*query(ASKED)), Scorer()(*query(ASKED)), atol=5e-3, rtol=0)


def test_wide_integers_are_exact_for_nested_strings():
    weight = torch.arange(1000).reshape(500, 2) * 4_000_001 - 2**31
    module, hashes = KeyedEmbedding(KEYS, weight).eval(), hash_keys([ASKED[:3], ASKED[3:]])
    assert_close(obliq.wrap(module, hashes)(hashes), module(hashes))


def test_a_row_far_beyond_the_others_passes_the_range_checks():
    weight = WEIGHT.clone()
    weight[321] = torch.tensor([3000.0, -2000.0, 1.0])
    model = nn.Sequential(KeyedEmbedding(KEYS, weight))
    for _ in range(4):
        model.extend([nn.Linear(3, 3), nn.LeakyReLU()])
    program = obliq.compile(model.eval(), hash_keys(["user-1"]))
    for key in ("user-321", "user-2", "nobody"):
        found = torch.from_numpy(program.simulate(hash_keys([key])).outputs["output"])
        assert_close(found, model(hash_keys([key])).detach(), atol=0.01, rtol=0.01)


def test_rows_that_meet_are_not_run_in_pieces():
    """On strings that all miss, this model would look as if its rows were independent."""

    class Centred(KeyedEmbedding):
        def forward(self, hashes):
            rows = super().forward(hashes)
            return rows - rows.mean(0)

    assert not obliq.compile(Centred(KEYS, WEIGHT).eval(), hash_keys(ASKED)).plan.rowwise


def test_two_tables_on_parts_of_one_input():
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.users = KeyedEmbedding(KEYS, WEIGHT)
            self.shops = KeyedEmbedding(["a", "b"], 50 * WEIGHT[:2])

        def forward(self, pairs):
            return self.users(pairs[:, 0]) * self.shops(pairs[:, 1])

    model, pairs = Pair().eval(), hash_keys([["user-3", "b"], ["a", "a"]])
    secure = obliq.wrap(model, hash_keys([["", ""]] * 2))
    assert_close(secure(pairs), model(pairs), atol=0.2, rtol=0)


def test_hashes_that_depend_on_the_weights_are_refused():
    class Shifted(KeyedEmbedding):
        def forward(self, hashes):
            return super().forward(hashes + self.key_hashes[0].long())

    with pytest.raises(UnsupportedModelError, match="hash_keys"):
        obliq.compile(Shifted(KEYS, WEIGHT).eval(), hash_keys(ASKED))


@pytest.mark.slow
def test_the_fraud_score_example():
    names = runpy.run_path(Path(__file__).parents[2] / "examples" / "fraud_score.py")
    assert_close(names["private"], names["plain"], atol=0.01, rtol=0)
    assert names["plain"].max() > 0.3


def test_features_of_very_different_scales_all_count():
    scales = torch.tensor([1e5, 1, 1e-2])

    class Standardised(KeyedEmbedding):
        def forward(self, hashes):
            return super().forward(hashes) / scales

    program = obliq.compile(Standardised(KEYS, WEIGHT * scales).eval(), hash_keys(ASKED))
    found = program.simulate(hash_keys(ASKED)).outputs["output"]
    assert_close(torch.from_numpy(found), ROWS, atol=0.01, rtol=0)


@pytest.mark.parametrize("kind", ["normalised", "shifted"])
def test_a_miss_passes_the_range_checks_though_the_example_hits(kind):
    torch.manual_seed(0)
    if kind == "normalised":
        model = nn.Sequential(KeyedEmbedding(KEYS, WEIGHT), nn.LayerNorm(3))
    else:
        model = nn.Sequential(KeyedEmbedding(KEYS, 10 * WEIGHT + 2000), nn.BatchNorm1d(3))
        model[1].running_mean += 2000
        model[1].running_var *= 100
        for width in (3, 16, 16):
            model.extend([nn.Linear(width, 16), nn.ReLU()])
    program = obliq.compile(model.eval(), hash_keys(["user-0"]))
    for hashes in hash_keys([["user-7"], ["nobody"]]):
        found = torch.from_numpy(program.simulate(hashes).outputs["output"])
        assert_close(found, model(hashes).detach(), atol=0.02, rtol=0.01)


def test_a_model_that_cannot_take_a_miss_is_refused():
    class Logarithm(KeyedEmbedding):
        def forward(self, hashes):
            return super().forward(hashes).log()

    with pytest.raises(UnsupportedModelError, match="no key"):
        obliq.compile(Logarithm(KEYS, WEIGHT.exp()).eval(), hash_keys(["user-0"]))


def test_no_cast_rounds_the_hashes():
    module = KeyedEmbedding(KEYS, WEIGHT.clone()).type(torch.float16)
    assert_close(module(hash_keys(ASKED)), ROWS.half())
    halved = {name: tensor.half() for name, tensor in module.state_dict().items()}
    with pytest.raises(InputError, match="key_hashes were cast"):
        module.load_state_dict(halved)


def test_keys_without_an_order_are_refused():
    with pytest.raises(InputError, match="no order"):
        KeyedEmbedding(set(KEYS), WEIGHT)


def test_unsigned_and_reversed_arrays_are_rows_too():
    module = KeyedEmbedding(["a", "b"], np.array([[1], [2**32 - 1]], np.uint32)[::-1])
    assert module(hash_keys(["a", "c"])).tolist() == [[2**32 - 1], [0]]
    with pytest.raises(InputError, match="64 bits"):
        KeyedEmbedding(["a"], np.array([[2**63]], np.uint64))


def test_an_empty_batch_has_a_gradient():
    module = KeyedEmbedding(KEYS, WEIGHT)
    module(hash_keys([])).sum().backward()
    assert_close(module.weight.grad, torch.zeros_like(WEIGHT))
