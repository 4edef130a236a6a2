import json
import shutil

import huggingface_hub
import numpy as np
import obliq
import onnx
import pytest
import torch
import transformers
from obliq.cli.convert import convert
from obliq.compiler.settings import Settings
from obliq.models.calibration import calibration_tokens
from obliq.models.text_model import TextModel
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.text import Vocabulary
from support import tiny
from support.servers import serving

TEXT, IDS = "good bad film", torch.tensor([[2, 3, 4, 5]])


def save_bert(folder, architecture):
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(tiny.WORDS),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=16,
        initializer_range=0.2,
    )
    model = architecture(config).eval()
    model.save_pretrained(folder)
    (folder / "tokenizer.json").write_text(tiny.tokenizer_json())
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return model


def add_stages(folder, *stages):
    listed = [{"path": stage, "type": f"sentence_transformers.models.{stage}"} for stage in stages]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "Pooling").mkdir()
    settings = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}
    (folder / "Pooling" / "config.json").write_text(json.dumps(settings))


def private_outputs(folder):
    model = TextModel(str(folder))
    program = obliq.Program.from_bundle(Bundle([model.compile(8, Settings())], model.vocabulary))
    return program.run(**program.tokenize(TEXT)).outputs


def test_a_classifier(tmp_path):
    model = save_bert(tmp_path, transformers.BertForSequenceClassification)
    expected = model(IDS).logits.detach()
    np.testing.assert_allclose(private_outputs(tmp_path)["logits"], expected, atol=0.02)


def test_a_sentence_model_is_pooled_without_its_padding(tmp_path):
    model = save_bert(tmp_path, transformers.BertModel)
    add_stages(tmp_path, "Transformer", "Pooling", "Normalize")
    mean = model(IDS).last_hidden_state.mean(1).detach()
    embedding = private_outputs(tmp_path)["embedding"]
    np.testing.assert_allclose(embedding, mean / mean.norm(), atol=0.01)


def test_an_unknown_stage_is_not_skipped(tmp_path):
    save_bert(tmp_path, transformers.BertModel)
    add_stages(tmp_path, "Transformer", "Pooling", "Dense")
    with pytest.raises(obliq.UnsupportedModelError, match="more than mean"):
        private_outputs(tmp_path)


def test_pickled_weights_are_not_read(tmp_path):
    save_bert(tmp_path, transformers.BertModel)
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(obliq.InputError, match="pickled"):
        TextModel(str(tmp_path))


def test_external_data_is_downloaded_with_its_onnx_file(tmp_path, monkeypatch):
    hub, cache = tiny.save_text_model(tmp_path / "hub"), tmp_path / "cache"
    (file,) = hub.rglob("*.onnx")
    onnx.save(
        onnx.load(file), file, save_as_external_data=True, location="m.data", size_threshold=0
    )

    def download(name, file, revision):
        if not (hub / file).exists():
            raise huggingface_hub.errors.EntryNotFoundError(file)
        (cache / file).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(hub / file, cache / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    np.testing.assert_allclose(
        private_outputs("owner/name")["logits"], private_outputs(hub)["logits"], atol=0.02
    )
    assert (cache / "m.data").exists()


def test_a_bucket_beyond_the_model_is_refused(tmp_path):
    with pytest.raises(obliq.InputError, match="at most 32 tokens"):
        TextModel(str(tiny.save_text_model(tmp_path))).compile(64, Settings())


@pytest.mark.parametrize("tokens", [4, 64, 512])
def test_calibration_fills_the_bucket_and_no_more(tokens):
    lengths = [len(x.ids) for x in calibration_tokens(Vocabulary(tiny.tokenizer_json(), 0), tokens)]
    assert (min(lengths), max(lengths)) == (1, tokens)


def test_the_buckets_of_a_bundle_share_their_weights_and_one_reply(tmp_path):
    model = save_bert(tmp_path / "model", transformers.BertForSequenceClassification)
    convert(str(tmp_path / "model"), tmp_path / "bundle", tokens="4,16")
    program = obliq.load(tmp_path / "bundle")
    with serving(program) as server, obliq.connect(server.address) as session:
        long, short = (session.run(**session.tokenize(x)) for x in (f"{TEXT} {TEXT}", TEXT))
    np.testing.assert_allclose(short.outputs["logits"], model(IDS).logits.detach(), atol=0.01)
    assert long.stats.setup.bytes > program.plan.schedule.replies.bytes > 100_000
    assert 0 < short.stats.setup.bytes < 1000
