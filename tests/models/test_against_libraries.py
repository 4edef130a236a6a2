"""Converted text models, each held against its own library from the raw text."""

import json

import numpy as np
import obliq
import pytest
import safetensors.torch
import transformers
from obliq.cli import convert, query
from obliq.models import hub
from obliq.models.hub import Repository
from obliq.models.sentence_settings import sentence_settings
from support.predictions import assert_same_scores
from support.text_models import library_outputs, save_model, save_sentence_model

CLASSIFIER = "ForSequenceClassification"
TYPES, BARE = {"types": True}, {"markers": False, "padding": False}
TEXTS = [("Good film",), ("bad",), ("who wrote it ?", "Ann wrote it ."), ("good [SEP]",)]

# For each family: its head, its tokenizer, and its configuration.
FAMILIES = {
    "bert": (CLASSIFIER, TYPES, {"num_labels": 1}),
    "distilbert": ("ForTokenClassification", {}, {"hidden_dim": 32}),
    "roberta": (CLASSIFIER, {}, {"type_vocab_size": 1}),
    "xlm-roberta": ("ForQuestionAnswering", {}, {}),
    "albert": (CLASSIFIER, TYPES, {"embedding_size": 8}),
    "electra": (CLASSIFIER, TYPES, {"embedding_size": 8, "problem_type": "regression"}),
    "mpnet": ("", {}, {}),
    "deberta-v2": (CLASSIFIER, TYPES, {"pooler_hidden_size": 16, "type_vocab_size": 2}),
    "gpt2": (CLASSIFIER, BARE, {"pad_token_id": 2}),
    "llama": (CLASSIFIER, BARE, {"pad_token_id": None}),
    "phi": (CLASSIFIER, BARE, {}),
    "gpt_neox": (CLASSIFIER, BARE, {"pad_token_id": None}),
    "opt": (CLASSIFIER, BARE, {"ffn_dim": 32, "word_embed_proj_dim": 16, "init_std": 0.2}),
}


def converted(folder, tokens="12", **options):
    convert.convert(str(folder), folder / "bundle", tokens=tokens, rounding="fast", **options)
    return obliq.load(folder / "bundle")


def assert_close(found, expected):
    own = found[tuple(map(slice, expected.shape))]
    np.testing.assert_allclose(own, expected, atol=0.02 * max(np.abs(expected).max(), 0.3))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.sampled(4)
def test_an_architecture(family, tmp_path):
    head, tokenizer, settings = FAMILIES[family]
    save_model(tmp_path, family, head, tokenizer, **settings)
    program = converted(tmp_path)
    for number, texts in enumerate(TEXTS):
        evaluate = program.simulate if number else program.run
        outputs = evaluate(**program.tokenize(*texts)).outputs
        for name, expected in library_outputs(tmp_path, head, *texts).items():
            assert_close(outputs[name], expected)
    if head == CLASSIFIER:
        library = transformers.pipeline("text-classification", str(tmp_path))
        for text, pair in (("Good film", None), TEXTS[2]):
            expected = library({"text": text, "text_pair": pair}, top_k=None)
            assert_same_scores(program.predict(text, pair, simulate=True), expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"general": {"prompts": {"query": "query : "}, "default_prompt_name": "query"}},
        {"transformer": {"do_lower_case": True, "max_seq_length": 5}},
        {"pooling": {"pooling_mode_cls_token": True}, "normalize": False},
        {"general": {"truncate_dim": 6}},
    ],
    ids=["prompt", "lower case and a limit", "first token", "fewer dimensions"],
)
@pytest.mark.sampled(3)
def test_a_setting_of_sentence_transformers(settings, tmp_path):
    from sentence_transformers import SentenceTransformer

    save_sentence_model(tmp_path, **settings)
    program, library = converted(tmp_path), SentenceTransformer(str(tmp_path))
    for text in ("Good film", "Who wrote it ? Ann wrote it"):
        found = program.simulate(**program.tokenize(text)).outputs["embedding"]
        assert found.shape == library.encode([text]).shape
        assert_close(found, library.encode([text]))
        assert program.predict(text, simulate=True).tolist() == found[0].tolist()


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"pooling": {"pooling_mode_max_tokens": True}}, "max_tokens"),
        ({"transformer": {"model_args": {"is_decoder": True}}}, "model_args"),
        (
            {
                "general": {"prompts": {"q": "query"}, "default_prompt_name": "q"},
                "pooling": {"pooling_mode": "mean", "include_prompt": False},
            },
            "include_prompt",
        ),
    ],
)
def test_a_setting_that_is_not_honoured_is_named(settings, named, tmp_path):
    save_sentence_model(tmp_path, **settings)
    with pytest.raises(obliq.UnsupportedModelError, match=named):
        converted(tmp_path)


def test_a_length_that_is_no_whole_number_is_named(tmp_path):
    save_sentence_model(tmp_path, transformer={"max_seq_length": "256"})
    with pytest.raises(obliq.InputError, match="max_seq_length is '256'"):
        converted(tmp_path)


def test_a_model_that_padding_changes_is_refused(tmp_path):
    save_model(tmp_path, "convbert", embedding_size=16, conv_kernel_size=5)
    with pytest.raises(obliq.UnsupportedModelError, match="without padding"):
        converted(tmp_path)


def test_weights_that_the_checkpoint_lacks_are_named(tmp_path):
    save_model(tmp_path, "bert")
    weights = safetensors.torch.load_file(tmp_path / "model.safetensors")
    del weights["classifier.weight"]
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(obliq.UnsupportedModelError, match=r"lacks the weights \[classifier.weight"):
        converted(tmp_path)


class Subclass(transformers.BertForSequenceClassification):
    pass


def test_a_checkpoint_of_a_subclass_keeps_its_head(tmp_path):
    model = Subclass(save_model(tmp_path, "bert").config).eval()
    model.save_pretrained(tmp_path)
    program = converted(tmp_path)
    found = program.simulate(**program.tokenize("bad film")).outputs["logits"]
    assert_close(found, library_outputs(tmp_path, CLASSIFIER, "bad film")["logits"])

    model.second_head = type(model.classifier)(16, 3)
    model.save_pretrained(tmp_path)
    with pytest.raises(obliq.UnsupportedModelError, match="second_head"):
        converted(tmp_path)


@pytest.fixture(scope="module")
def many_labels(tmp_path_factory):
    """A multi-label classifier of pairs, to which no label ever applies."""
    folder = tmp_path_factory.mktemp("labels")
    settings = {"problem_type": "multi_label_classification", "id2label": {0: "rude", 1: "threat"}}
    model = save_model(folder, "bert", tokenizer=TYPES, **settings)
    model.classifier.bias.data -= 8
    model.save_pretrained(folder)
    converted(folder)
    return folder


def test_a_pair_on_the_command_line(many_labels, capsys):
    query.run(many_labels / "bundle", text=["who ?"], text_pair=["Ann"], simulate=True, json=True)
    found = np.array(json.loads(capsys.readouterr().out)["outputs"]["logits"])
    expected = library_outputs(many_labels, CLASSIFIER, "who ?", "Ann")["logits"]
    np.testing.assert_allclose(found, expected, atol=0.04)


def test_several_labels_get_a_sigmoid_each(many_labels, capsys):
    query.run(many_labels / "bundle", text=["good"], simulate=True, json=True)
    found = json.loads(capsys.readouterr().out)["predictions"]
    expected = transformers.pipeline("text-classification", str(many_labels))("good", top_k=None)
    assert found == [x | {"score": pytest.approx(x["score"], rel=0.05)} for x in expected]


def test_no_label_is_made_up(many_labels, capsys):
    query.run(many_labels / "bundle", text=["good"], simulate=True)
    assert capsys.readouterr().out.endswith("no label applies\n")


def test_a_second_text_is_not_dropped(many_labels):
    with pytest.raises(obliq.InputError, match="--text-pair"):
        query.run(many_labels / "bundle", text=["good", "bad"])


def test_types_that_are_left_out_are_zeros_as_in_transformers(many_labels):
    program = obliq.load(many_labels / "bundle")
    inputs = program.tokenize("good film")
    expected = program.simulate(**inputs).outputs["logits"]
    found = program.simulate(inputs["input_ids"], inputs["attention_mask"]).outputs["logits"]
    assert found.tolist() == expected.tolist()


def test_a_huge_text_is_refused_before_it_is_tokenized(many_labels):
    with pytest.raises(obliq.InputError, match="5,000,000 characters"):
        obliq.load(many_labels / "bundle").tokenize("good " * 10**6)


@pytest.fixture
def offline_cache(tmp_path, monkeypatch):
    """The snapshot folder of `own/model` in a hub cache, with the network off."""
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    root = tmp_path / "models--own--model"
    (root / "refs").mkdir(parents=True)
    (root / "refs" / "main").write_text("a1" * 20)
    (root / "snapshots" / ("a1" * 20)).mkdir(parents=True)
    return root / "snapshots" / ("a1" * 20)


def test_the_revision_is_recorded(offline_cache, tmp_path):
    save_model(offline_cache, "bert")
    convert.convert("own/model", tmp_path / "bundle", tokens="4")
    assert obliq.load(tmp_path / "bundle").report().to_dict()["revision"] == "a1" * 20


def test_offline_a_setting_that_is_not_cached_is_an_error(offline_cache, tmp_path):
    save_model(offline_cache, "bert", "")
    with pytest.raises(obliq.InputError, match=r"modules\.json .* not in the cache"):
        convert.convert("own/model", tmp_path / "bundle", tokens="4")


def test_offline_a_model_with_a_head_needs_no_such_setting(offline_cache):
    (offline_cache / "config.json").write_text('{"architectures": ["GPT2LMHeadModel"]}')
    assert sentence_settings(Repository("own/model")) is None


def test_a_gated_model_asks_for_a_login(monkeypatch):
    import huggingface_hub

    def gated(*_, **__):
        raise huggingface_hub.errors.GatedRepoError.__new__(huggingface_hub.errors.GatedRepoError)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", gated)
    with pytest.raises(obliq.InputError, match="log in"):
        hub.Repository("own/gated")


@pytest.mark.slow
def test_a_real_reranker(tmp_path):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    convert.convert(name, tmp_path, tokens="32")
    program, question = obliq.load(tmp_path), "How many people live in Berlin?"
    for passage in (
        "Berlin has 3,520,031 registered inhabitants.",
        "Paris is known for its cafes.",
    ):
        found = program.run(**program.tokenize(question, passage)).outputs["logits"]
        expected = library_outputs(name, CLASSIFIER, question, passage)["logits"]
        np.testing.assert_allclose(found, expected, atol=0.1)
