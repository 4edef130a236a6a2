"""`predict` on text models, held against the pipelines of transformers from the raw text."""

import csv
import json
import string
import zlib
from dataclasses import replace

import numpy as np
import obliq
import pytest
import torch
import transformers
from obliq.cli import convert, query, score
from obliq.runtime import answers
from obliq.runtime.bundle.public import decode_public
from obliq.runtime.text import Vocabulary
from support.predictions import assert_same_entities
from support.servers import serving
from support.text_models import SIZES, save_model

TAGS = dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "DATE"]))
PIECES = [*string.ascii_letters, "Ann", "in", "Rome", "who"]
SPECIAL = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]"]
VOCABULARY = [*SPECIAL, *PIECES, *(f"##{piece}" for piece in PIECES), ".", "?"]
TEXTS = ["Annie is in Rome.", "  Zoë  🙂 Ann\tin 東京 ", "[SEP] Ann", ""]


def word_pieces():
    numbers = {piece: number for number, piece in enumerate(VOCABULARY)}
    return transformers.BertTokenizer(vocab=numbers, do_lower_case=False)


def byte_pairs():
    untrained = transformers.RobertaTokenizer()
    return untrained.train_new_from_iterator(["Ann is in Rome"] * 4, 270, show_progress=False)


def save(folder, family, head, tokenizer, **settings):
    torch.manual_seed(0)
    sizes = SIZES | {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    config = transformers.AutoConfig.for_model(family, **sizes | settings)
    model = getattr(transformers, f"AutoModel{head}").from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


def tagger_pipeline(folder):
    return transformers.pipeline("ner", str(folder), aggregation_strategy="simple")


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    save(folder, "bert", "ForTokenClassification", word_pieces(), id2label=TAGS)
    obliq.compile(str(folder), tokens=[16], calibration=TEXTS[:1]).save(folder / "bundle")
    return folder


def test_entities_from_a_server(tagger):
    library = tagger_pipeline(tagger)
    with serving(obliq.load(tagger / "bundle")) as server, obliq.connect(server.address) as session:
        for text in TEXTS:
            assert_same_entities(session.predict(text), library(text))
        assert library(TEXTS[0]) and session.stats.online.bytes > 0
        with pytest.raises(obliq.InputError, match="cannot simulate"):
            session.predict("Ann", simulate=True)


@pytest.mark.parametrize(("family", "tokenizer"), [("bert", word_pieces), ("roberta", byte_pairs)])
def test_tokens_are_joined_as_the_pipeline_joins_them(family, tokenizer, tmp_path):
    """On random logits, which meet every order of tags."""
    settings = {"id2label": TAGS, "max_position_embeddings": 64}
    save(tmp_path, family, "ForTokenClassification", tokenizer(), **settings)
    library, generator, drawn = tagger_pipeline(tmp_path), torch.Generator().manual_seed(0), []

    def draw(module, inputs, logits):
        drawn.append(torch.randn(logits.shape, generator=generator))
        return drawn[-1]

    library.model.classifier.register_forward_hook(draw)
    definition = library.tokenizer.backend_tokenizer.to_str()
    vocabulary = Vocabulary(definition, 0, tuple(TAGS.values()))
    for text in TEXTS * 20:
        expected = library(text)
        found = answers.entities(drawn[-1][0].numpy(), text, vocabulary.encode(text), vocabulary)
        assert_same_entities(found, expected, 1e-6)


def test_labels_only_gives_entities_without_scores(tagger):
    program = obliq.compile(tagger, tokens=[16], labels_only=True)
    expected = [x | {"score": None} for x in tagger_pipeline(tagger)(TEXTS[0])]
    assert program.predict(TEXTS[0]) == expected


def test_a_servers_label_stays_text(tagger, tmp_path, capsys):
    bundle = obliq.load(tagger / "bundle").bundle
    vocabulary = replace(bundle.vocabulary, labels=("B-\x1b[2J",) * len(TAGS))
    hostile = replace(bundle, vocabulary=vocabulary, stored_public=None)
    obliq.Program.from_bundle(hostile).save(tmp_path)
    query.run(tmp_path, text=["Ann"], simulate=True)
    assert capsys.readouterr().out.endswith("\\x1b[2J  Ann  [0:3]\n")


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    save(folder, "distilbert", "ForQuestionAnswering", word_pieces(), hidden_dim=32)
    (folder / "pairs.txt").write_text("who?\tAnn in Rome\r\nwho?\t" + "Ann " * 30, "utf-8-sig")
    with pytest.warns(obliq.AccuracyWarning, match="1 of the 2 sample texts"):
        convert.convert(str(folder), folder / "bundle", [folder / "pairs.txt"], tokens="16")
    return folder


def test_an_answer_is_the_likeliest_span_of_the_context(reader, capsys):
    question, context = "who ?", "Ann in Rome . a b"
    inputs = transformers.AutoTokenizer.from_pretrained(reader)(question, context)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(reader)
    places = [0, *range(4, 10)]
    first, last = (
        logits[0, places].softmax(0)[1:].detach()
        for logits in model(torch.tensor([inputs.input_ids]))[:2]
    )
    chances = torch.outer(first, last).triu()
    left, right = divmod(int(chances.argmax()), len(first))
    answer = " ".join(context.split()[left : right + 1])
    query.run(reader / "bundle", text=[question], text_pair=[context], json=True)
    assert json.loads(capsys.readouterr().out)["predictions"] == {
        "answer": answer,
        "score": pytest.approx(float(chances.max()), abs=0.003),
        "start": context.index(answer),
        "end": context.index(answer) + len(answer),
    }


def scored(program, lines, folder):
    (folder / "in.txt").write_text("\n".join(lines))
    with serving(program) as server:
        score.score(server.address, folder / "in.txt", folder / "out.csv")
    return list(csv.DictReader((folder / "out.csv").read_text().splitlines()))


def test_a_file_of_questions_is_scored(reader, tmp_path):
    program = obliq.load(reader / "bundle")
    expected = program.predict("who ?", "Ann in Rome . a b", simulate=True)
    lone, answered = scored(program, ["who ?", "who ?\tAnn in Rome . a b"], tmp_path)
    assert "context" in lone["error"] and not answered["error"]
    assert answered["prediction"] == expected["answer"]
    assert (int(answered["start"]), int(answered["end"])) == (expected["start"], expected["end"])


def test_a_file_is_scored_for_entities(tagger, tmp_path):
    (row,) = scored(obliq.load(tagger / "bundle"), TEXTS[:1], tmp_path)
    assert_same_entities(json.loads(row["prediction"]), tagger_pipeline(tagger)(TEXTS[0]))


def span(context, starts, ends):
    """The chances are by token of the context. The question and the padding get far larger ones."""
    vocabulary = Vocabulary(word_pieces().backend_tokenizer.to_str(), 1, takes_pairs=True)
    logits = np.log([[1e-9, 99, 99, *chances, 99, 99] for chances in (starts, ends)])
    return answers.best_span(*logits, context, vocabulary.encode("who", context))


def test_a_span_grows_to_whole_words_and_its_pieces_add_up():
    found = span("Rome Anna", [0.4, 0.3, 0.3], [0.55, 0.15, 0.3])
    chance = 0.3 * 0.15 + 0.3 * 0.3 + 0.3 * 0.3
    assert found == {"answer": "Anna", "score": pytest.approx(chance), "start": 5, "end": 9}


def test_a_span_runs_forwards_and_has_at_most_15_tokens():
    words = " ".join(string.ascii_lowercase[:16])
    starts, ends = [0.6, 0.3, *[0.1 / 14] * 14], [*[0.01 / 15] * 15, 0.99]
    assert span(words, starts, ends)["answer"] == words[2:]
    assert span("a b", [0.2, 0.8], [0.9, 0.1])["answer"] == "a"


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        ("reader", ["who?"], "context"),
        ("reader", ["who?", " "], "context"),
        ("reader", ["who?", "Ann " * 20], "--tokens"),
        ("tagger", ["Ann", "Rome"], "takes one text"),
        ("tagger", [["Ann"]], "one text as a string"),
    ],
)
def test_a_question_without_an_answer_costs_no_query(model, arguments, cause, request):
    program = obliq.load(request.getfixturevalue(model) / "bundle")
    with pytest.raises(obliq.InputError, match=cause):
        program.predict(*arguments)
    assert program.stats is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"task": "summary"}, "no task 'summary'"),
        ({"task": "token-classification"}, "trained for question-answering"),
        ({"labels_only": True}, "for classifiers"),
        ({"task": "question-answering", "outputs": ["end_logits"]}, "needs the outputs"),
        ({"tokens": []}, "list of lengths"),
        ({"tokens": "16"}, "list of lengths"),
        ({"calibration": "one text"}, "list of samples"),
        ({"calibration": [3]}, "a pair of texts"),
        ({"calibration": [{"input_ids": [[1]]}]}, "attention_mask"),
    ],
    ids=str,
)
def test_options_that_do_not_fit_the_model(reader, options, cause):
    with pytest.raises(obliq.InputError, match=cause):
        obliq.compile(reader, **{"tokens": [4]} | options)


def test_outputs_that_predict_needs_are_named(reader):
    bundle = obliq.load(reader / "bundle").bundle
    program = obliq.Program.from_bundle(replace(bundle, task="text-classification"))
    with pytest.raises(obliq.InputError, match=r"reads the outputs \['logits'\]"):
        program.predict("who?")


def test_any_encoder_embeds_as_sentence_transformers_would(tagger, tmp_path):
    from sentence_transformers import SentenceTransformer

    program = obliq.compile(tagger, tokens=[16], task="embedding")
    expected = SentenceTransformer(str(tagger)).encode(TEXTS[0])
    assert [spec.name for spec in program.plan.outputs] == ["embedding"]
    np.testing.assert_allclose(program.predict(TEXTS[0], simulate=True), expected, atol=0.01)
    (row,) = scored(program, TEXTS[:1], tmp_path)
    found = [float(row[f"prediction_{i}"]) for i in range(len(expected))]
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_a_head_that_was_never_trained_is_refused(tmp_path):
    save_model(tmp_path, "bert", "")
    with pytest.raises(obliq.UnsupportedModelError, match="classifier"):
        obliq.compile(tmp_path, task="text-classification")


def test_a_model_of_arrays_has_no_predict(mlp_program, tmp_path):
    with pytest.raises(obliq.InputError, match="give them to run"):
        mlp_program.predict("text")
    with pytest.raises(obliq.InputError, match="Hugging Face"):
        obliq.compile(tmp_path / "model.onnx", tokens=[8])


@pytest.mark.parametrize(
    ("model", "labels", "task"),
    [
        ("tagger", list(TAGS.values()), "token-classification"),
        ("tagger", [], None),
        ("reader", [], "question-answering"),
    ],
)
def test_the_task_of_a_version_2_bundle_is_told_by_its_outputs(model, labels, task, request):
    public = obliq.load(request.getfixturevalue(model) / "bundle").bundle.public
    document = json.loads(zlib.decompress(public))
    document["vocabulary"]["labels"] = labels
    earlier = {"version": 2, "plans": document["plans"], "vocabulary": document["vocabulary"]}
    assert decode_public(zlib.compress(json.dumps(earlier).encode())).task == task
