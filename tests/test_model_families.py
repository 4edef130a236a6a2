"""A tiny random model of each family in examples/, under the real protocols against its library."""

import obliq
import onnxruntime
import pytest
import torch
import transformers
from obliq.torch_plugin import export
from support.torch_zoo import Formula, trained

WORDS, TOKENS = 50, 6
# The default of 0.02 would leave so small a model nearly linear.
SIZES = {"vocab_size": WORDS, "initializer_range": 0.2, "max_position_embeddings": 16}
SIZES |= {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def text():
    length = int(torch.randint(2, TOKENS + 1, ()))
    mask = (torch.arange(TOKENS) < length).long()[None]
    return {"input_ids": torch.randint(1, WORDS, (1, TOKENS)) * mask, "attention_mask": mask}


def ids():
    return torch.randint(0, WORDS, (1, TOKENS))


def wrapped(model, draw):
    return obliq.wrap(model.eval(), draw(), calibration=[draw() for _ in range(8)])


def assert_near(private, plain):
    private, plain = torch.as_tensor(private), torch.as_tensor(plain).detach()
    torch.testing.assert_close(private, plain, rtol=0, atol=0.01 * plain.abs().max())


def bert():
    return transformers.BertModel(transformers.BertConfig(intermediate_size=32, **SIZES)).eval()


def gpt2():
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=None, **SIZES)
    return transformers.GPT2LMHeadModel(config).eval()


def test_bert():
    model, query = bert(), text()
    private, plain = wrapped(model, text)(**query), model(**query)
    assert_near(private.last_hidden_state, plain.last_hidden_state)
    assert_near(private.pooler_output, plain.pooler_output)


def test_distilbert():
    config = transformers.DistilBertConfig(hidden_dim=32, **SIZES)
    model, query = transformers.DistilBertForSequenceClassification(config), text()
    assert_near(wrapped(model, text)(**query).logits, model(**query).logits)


def test_an_encoder_as_an_onnx_file(tmp_path):
    path = tmp_path / "encoder.onnx"
    path.write_bytes(export(bert(), text()).SerializeToString())
    program = obliq.compile(path, text(), calibration=[text() for _ in range(8)])
    query = {name: tensor.numpy() for name, tensor in text().items()}
    (plain,) = onnxruntime.InferenceSession(path).run(["last_hidden_state"], query)
    assert_near(program.run(**query).outputs["last_hidden_state"], plain)


@pytest.mark.slow
def test_gpt2():
    model, query = Formula(lambda lm, x: lm(x, use_cache=False).logits[:, -1], gpt2()), ids()
    assert_near(wrapped(model, ids)(query), model(query))


@pytest.mark.slow
def test_gpt2_generating_with_its_cache():
    def greedy(lm, x):
        logits, cache = lm(x, use_cache=True)[:2]
        first = logits[:, -1:].argmax(-1)
        return torch.cat([first, lm(first, cache, use_cache=True).logits.argmax(-1)], 1)

    lm, query = gpt2(), ids()
    plain = lm.generate(query, max_new_tokens=2, do_sample=False)[:, TOKENS:]
    assert wrapped(Formula(greedy, lm), ids)(query).tolist() == plain.tolist()


def test_resnet():
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1], layer_type="basic", num_labels=5
    )
    model = trained(transformers.ResNetForImageClassification(config))

    def image():
        return torch.randn(1, 3, 16, 16)

    query = image()
    assert_near(wrapped(model, image)(query).logits, model(query).logits)
