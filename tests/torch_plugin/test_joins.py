"""`KeyedEmbedding` on sparse integer keys."""

import numpy as np
import obliq
import pytest
import torch
from obliq import InputError, KeyedEmbedding, UnsupportedModelError
from torch import nn
from torch.testing import assert_close

KEYS = torch.arange(-150, 150) * 1_000_000_007 + 3
WEIGHT = torch.randn(300, 2, generator=torch.Generator().manual_seed(0))
WEIGHT[7], WEIGHT[299] = 0, 500
ASKED = torch.stack([KEYS[7], KEYS[0], KEYS[0] + 1, KEYS[299], KEYS[0], KEYS[0] * 0]).reshape(2, 3)
FOUND = torch.tensor([[True, True, False], [True, True, False]])
ROWS = WEIGHT[[7, 0, 7, 299, 0, 7]].reshape(2, 3, 2)
SALT = 12345


class Joiner(nn.Module):
    """The keys depend on the server's salt, so neither party has them."""

    def __init__(self, weight=WEIGHT):
        super().__init__()
        self.register_buffer("salt", torch.tensor(SALT))
        self.table = KeyedEmbedding(KEYS, weight)

    def forward(self, ids):
        rows, found = self.table(ids + self.salt, return_found=True)
        return rows, found, rows[..., 0] * rows[..., 1]


@pytest.fixture(scope="module")
def secure():
    """No key of its example is found."""
    return obliq.wrap(Joiner().eval(), ASKED + 1)


@pytest.mark.parametrize("form", [torch.clone, torch.Tensor.numpy, torch.Tensor.tolist])
def test_plain_pytorch(form):
    module = KeyedEmbedding(form(KEYS), WEIGHT)
    assert_close(module(form(ASKED)), ROWS)
    assert_close(module(form(ASKED), return_found=True), (ROWS, FOUND))
    assert_close(module(KEYS[5]), WEIGHT[5])


def test_the_rows_that_matched_get_gradients():
    module = KeyedEmbedding(KEYS, WEIGHT)
    module(ASKED, return_found=True)[0].sum().backward()
    expected = torch.zeros(300, 2)
    expected[0], expected[7], expected[299] = 2, 1, 1
    assert_close(module.weight.grad, expected)


def test_computed_keys_that_hit_repeat_and_miss(secure):
    """A row of zeros is found too, and the largest row passes the range checks."""
    rows, found, products = secure(ASKED - SALT)
    assert_close(found, FOUND)
    assert_close(rows, ROWS, atol=0.005, rtol=0)
    assert_close(products, ROWS.prod(-1), atol=0.02, rtol=0.002)


def test_the_rows_and_the_bit_come_from_one_lookup(secure):
    nodes = secure.program.report().to_dict()["nodes"]
    assert sum("fable-shared" in node["protocol"] for node in nodes) == 1


def test_a_saved_bundle_joins(secure, tmp_path):
    secure.program.save(tmp_path / "bundle")
    outputs = obliq.load(tmp_path / "bundle").run((ASKED - SALT).numpy()).outputs
    np.testing.assert_array_equal(list(outputs.values())[1], FOUND)


def test_integer_rows_are_exact():
    weight = torch.randint(-(2**24), 2**24, (300, 2), generator=torch.Generator().manual_seed(0))
    model = Joiner(weight).eval()
    assert_close(obliq.wrap(model, ASKED - SALT)(ASKED.flip(0) - SALT), model(ASKED.flip(0) - SALT))


def test_the_client_may_ask_for_any_key_whatever_the_example():
    keys = [-(2**61), 2**61, 2**61 - 1, 1]
    module = KeyedEmbedding(keys, torch.arange(1, 5)[:, None]).eval()
    secure = obliq.wrap(module, torch.tensor([1, 2, 3, 4, 5]))
    assert secure(torch.tensor([*keys, 2**61 - 2])).ravel().tolist() == [1, 2, 3, 4, 0]


def test_a_row_may_be_the_widest_key_of_another_join():
    keys = [-(2**61), 2**61, 2**61 - 1]
    chain = nn.Sequential(
        KeyedEmbedding([1, 2, 3], torch.tensor(keys)[:, None]),
        KeyedEmbedding(keys, torch.tensor([[7], [8], [9]])),
    ).eval()
    asked = torch.tensor([3, 1, 4, 2])
    assert obliq.wrap(chain, asked)(asked).ravel().tolist() == [9, 7, 0, 8]


def test_a_batch_over_the_limit_is_refused():
    with pytest.raises(UnsupportedModelError, match=r"16,385 ids.*at most 16,384"):
        obliq.wrap(KeyedEmbedding(KEYS, WEIGHT).eval(), torch.arange(2**14 + 1))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([5, 6, 5], "5 is a duplicate, at 0 and 2"),
        ([1, "2", 3], "Key 1 is of type str"),
        (np.array([1.0, 2, 3]), "Key 0 is of type float"),
        ([True, False, 2], "Key 0 is of type bool"),
        (np.array([1, 2, 2**63], np.uint64), r"Key 2 is beyond"),
        (torch.arange(3)[:, None], "Key 0 is of type list"),
        (torch.tensor(3), "one Tensor"),
        (range(2**40), "limit is 16,777,216"),
    ],
)
def test_bad_keys_are_named(keys, message):
    with pytest.raises(InputError, match=message):
        KeyedEmbedding(keys, torch.ones(3, 2))


@pytest.mark.parametrize("wrong", [["7"], KEYS.float(), None])
def test_anything_but_integers_is_refused(wrong):
    with pytest.raises(InputError, match="integer keys"):
        KeyedEmbedding(KEYS, WEIGHT)(wrong)


def test_keys_that_were_cut_to_32_bits_are_refused():
    module = KeyedEmbedding(KEYS, WEIGHT)
    with pytest.raises(InputError, match="were cast"):
        module.load_state_dict({**module.state_dict(), "key_hashes": module.key_hashes.int()})
