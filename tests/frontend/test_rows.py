"""Whether rows interact is read off the graph, so no sample has to show it."""

import obliq
import pytest
import torch
import transformers
from support.torch_zoo import ZOO, Formula
from torch import nn

INTERACTING = {
    "a maximum that seldom matters": lambda x: x / (x.abs().max() / 3).clamp(min=1),
    "a mean with a tiny weight": lambda x: x + 1e-9 * x.mean(0),
    "a neighbour past a threshold": lambda x: x + (x.roll(1, 0) - 50).relu(),
    "the first row": lambda x: torch.where(x[:1] > 50, 0, x),
    "the row's place": lambda x: x + (x - 50).relu() * torch.arange(len(x))[:, None],
    "the batch's size": lambda x: x / len(x),
    "a running sum": lambda x: x + (x - 50).relu().cumsum(0),
    "a product of rows": lambda x: (x @ x.T - 500).relu() @ x + x,
}
INDEPENDENT = {
    "a transpose and back": lambda x: (x.T * 2).relu().T,
    "rows merged with another axis": lambda x: x.reshape(-1, 2).softmax(-1).reshape(len(x), -1),
    "a secret index": lambda x: x.gather(1, x.argmax(1, keepdim=True)),
    "a secret index by row numbers": lambda x: x[torch.arange(len(x)), x.argmax(1)],
    "a repeated constant": lambda x: torch.cat([x, torch.arange(3.0).expand(len(x), 3)], 1),
}


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("name", INTERACTING)
@pytest.mark.sampled(3)
def test_a_saved_model_whose_rows_interact_refuses_another_batch(name, batch, tmp_path):
    obliq.compile(Formula(INTERACTING[name]).eval(), torch.rand(batch, 4)).save(tmp_path)
    with pytest.raises(obliq.InputError, match="rows"):
        obliq.load(tmp_path).run(torch.rand(8, 4))


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("name", INDEPENDENT)
@pytest.mark.sampled(3)
def test_independent_rows_run_in_pieces(name, batch, tmp_path):
    torch.manual_seed(0)
    module, x = Formula(INDEPENDENT[name]).eval(), torch.rand(7, 4)
    obliq.compile(module, torch.rand(batch, 4)).save(tmp_path)
    found = obliq.load(tmp_path).simulate(x).outputs["output"]
    torch.testing.assert_close(torch.from_numpy(found), module(x), rtol=0, atol=0.01)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("padding", [None, 0])
@pytest.mark.sampled(2)
def test_bags_of_one_length(mode, padding):
    module = nn.EmbeddingBag(9, 2, mode=mode, padding_idx=padding).eval()
    assert obliq.compile(module, torch.randint(9, (3, 4))).plan.rowwise


def test_attention_that_puts_its_batch_second():
    module = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    assert obliq.compile(module, torch.randn(2, 3, 8)).plan.rowwise


def test_a_decoder_that_classifies_its_last_token():
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "vocab_size": 9, "pad_token_id": 0}
    module = transformers.GPT2ForSequenceClassification(transformers.GPT2Config(**sizes)).eval()
    assert obliq.compile(module, torch.tensor([[1, 2, 0], [3, 4, 5]])).plan.rowwise


@pytest.mark.parametrize("make", ZOO)
@pytest.mark.sampled(3)
def test_ordinary_models(make):
    module, inputs = make()
    program = obliq.compile(module.eval(), inputs())
    sizes = {spec.shape[:1] for spec in (*program.plan.inputs, *program.plan.outputs)}
    assert program.plan.rowwise == (len(sizes) == 1)
