import json

import numpy as np
import pytest
from obliq import InputError
from obliq.cli import demo
from support import tiny
from support.servers import cli


@pytest.fixture
def small_classifier(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "SENTIMENT_MODEL", tiny.save_text_model(tmp_path / "model").name)
    monkeypatch.setattr(demo, "BUCKETS", (4, 8))


@pytest.mark.parametrize("simulate", [False, True])
def test_texts_of_several_buckets_keep_their_order(small_classifier, tmp_path, capsys, simulate):
    texts = ["good good bad film", "bad", "film good"]
    (tmp_path / "more.txt").write_text("\n".join(texts[1:]))
    demo.sentiment(texts[:1], [tmp_path / "more.txt"], simulate=simulate, json=True)
    results = json.loads(capsys.readouterr().out)["results"]
    assert [result["text"] for result in results] == texts
    for result in results:
        (expected,) = tiny.text_result(result["text"])
        np.testing.assert_allclose(result["logits"], expected, atol=tiny.TOLERANCE)
        assert result["label"] == ["NO", "YES"][expected.argmax()]
        assert (result["stats"] is None) == simulate


def test_a_long_text_is_refused_before_any_work(small_classifier):
    with pytest.raises(InputError, match=r"Text 2.*the limit is 8"):
        demo.sentiment(["good", "good " * 20])


@pytest.mark.slow
def test_sentiment_with_distilbert():
    done = cli("demo", "sentiment", "a delight", "a dull mess", "", "映画", "--json")
    results = json.loads(done.stdout)["results"]
    assert [result["label"] for result in results[:2]] == ["POSITIVE", "NEGATIVE"]
    assert all(result["stats"]["online"]["bytes"] > 0 for result in results)


@pytest.mark.slow
def test_embeddings_with_minilm():
    import torch
    import transformers

    text = "A dog runs on the beach."
    (result,) = json.loads(cli("demo", "embed", text, "--json").stdout)["results"]
    tokens = transformers.AutoTokenizer.from_pretrained(demo.EMBEDDING_MODEL)(text)["input_ids"]
    model = transformers.AutoModel.from_pretrained(demo.EMBEDDING_MODEL)
    expected = model(torch.tensor([tokens])).last_hidden_state[0].mean(0).detach().numpy()
    assert np.dot(result["embedding"], expected) / np.linalg.norm(expected) > 0.999
