"""Replies, against what transformers answers for the same raw prompt."""

from dataclasses import replace

import numpy as np
import obliq
import pytest
import torch
import transformers
from obliq.runtime.bundle import public
from obliq.runtime.generation import _Text
from obliq.runtime.program import Program
from obliq.runtime.text import Vocabulary
from scipy.stats import chisquare
from support import text_models
from support.decoders import FAULTY_WORD, TOKENS, assert_greedy, library_logits, save_decoder
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

WORDS = ["good", "film", "no", "yes", "who", "wrote", "it", "?", "bad", ".", "Ann", "!"]


def text_of(count):
    return " ".join(np.resize(WORDS, count))


def with_decoding(program, **changes):
    decoding = replace(program.bundle.decoding, **changes)
    return Program.from_bundle(replace(program.bundle, decoding=decoding, stored_public=None))


@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen2", "gpt_neox"])
def test_each_family_under_the_protocols(tmp_path, family):
    folder = save_decoder(tmp_path, family)
    program = obliq.compile(folder, task="text-generation", tokens=40, rounding="fast")
    for length, simulate in ((20, False), (1, True), (22, True)):
        prompt = text_of(length)[: length if family == "qwen2" else None]
        reply = program.generate(prompt, 18, simulate=simulate)
        assert len(reply.tokens) == 18
        assert_greedy(folder, prompt, reply.tokens)


@pytest.mark.parametrize("length", [1, 2, 17, 18, 65, TOKENS - 1])
def test_prompts_at_the_ends_of_chunks_go_on_to_the_limit(program, folder, length):
    reply = program.generate(text_of(length), TOKENS - length, simulate=True)
    assert len(reply.tokens) == TOKENS - length and reply.stats is None
    assert_greedy(folder, text_of(length), reply.tokens)


def test_hidden_rounding_across_two_capacities(program, folder):
    assert {plan.rounding for plan in program.bundle.plans} == {"hidden"}
    reply = program.generate(text_of(65), 18)
    assert_greedy(folder, text_of(65), reply.tokens)


def test_a_chat_goes_through_the_template(program, folder):
    chat = [{"role": "user", "content": "good film ?"}, {"role": "assistant", "content": "no"}]
    pieces = []
    reply = program.generate(chat, 12, on_text=pieces.append, simulate=True)
    assert_greedy(folder, chat, reply.tokens)
    words = transformers.AutoTokenizer.from_pretrained(folder).decode(
        reply.tokens, skip_special_tokens=True
    )
    assert reply.text.split() == words.split() and "".join(pieces) == reply.text and len(pieces) > 1


@pytest.mark.parametrize("temperature", [0.5, 2])
def test_draws_follow_the_softmax(program, folder, temperature):
    draws = [
        program.generate("good", 1, temperature, seed, simulate=True).tokens[0]
        for seed in range(600)
    ]
    logits = library_logits(folder, "good", [])[0].double()
    counts = np.bincount(draws, minlength=len(logits))

    def fit(own):
        return chisquare(counts, len(draws) * torch.softmax(logits / own, 0).numpy()).pvalue

    assert fit(temperature) > 1e-3 > max(fit(temperature / 2), fit(temperature * 4))


def test_the_protocols_draw_with_the_clients_noise(program, folder):
    reply = program.generate("good", 8, temperature=2, seed=7)
    logits = library_logits(folder, "good", reply.tokens)[:-1].numpy()
    scores = logits + 2 * np.random.default_rng(7).gumbel(size=logits.shape)
    assert (scores.max(1) - scores[range(8), reply.tokens]).max() <= 0.05
    assert reply.tokens != logits.argmax(1).tolist()


def test_it_stops_at_the_end_token_unless_all_steps_run(program):
    free = program.generate("good film", 6, simulate=True).tokens
    ending = with_decoding(program, end_ids=(free[2],))
    expected = free[: free.index(free[2]) + 1]
    short, padded = (ending.generate("good film", 6, all_steps=x) for x in (False, True))
    assert short.tokens == padded.tokens == expected
    full = program.generate("bad film", 6).stats.online
    assert short.stats.online.bytes < padded.stats.online.bytes == full.bytes


def test_the_end_tokens_and_settings_are_the_models_own(tmp_path):
    folder = save_decoder(tmp_path, "gpt2", num_hidden_layers=1)
    transformers.GenerationConfig(eos_token_id=[5, 7], repetition_penalty=1.2).save_pretrained(
        folder
    )
    with pytest.warns(obliq.AccuracyWarning, match="repetition_penalty"):
        program = obliq.compile(folder, task="text-generation", tokens=[8])
    assert program.bundle.decoding.end_ids == (5, 7)


@pytest.mark.parametrize(
    "prompt",
    [f"good {FAULTY_WORD} {text_of(20)}", f"{text_of(3)} {FAULTY_WORD}"],
    ids=["in the first chunk", "in a step"],
)
def test_a_range_failure_never_gives_a_token(program, prompt):
    pieces = []
    with pytest.raises(obliq.RangeError, match="After 0 new tokens"):
        program.generate(prompt, 2, on_text=pieces.append)
    with pytest.raises(obliq.RangeError, match="input_layernorm"):
        program.generate(prompt, 2, on_text=pieces.append, simulate=True)
    assert not pieces


def test_a_failure_in_the_middle_leaves_the_text_before_it(program, folder):
    """With this seed, the noise of the third step is largest at the faulty word."""
    noises = (np.random.default_rng(seed).gumbel(size=(3, 20)) for seed in range(10**4))
    faulty = text_models.WORDS.index(FAULTY_WORD)
    seed = next(i for i, x in enumerate(noises) if x[2, faulty] > 6 and x[:2, faulty].max() < 0)
    before, pieces = program.generate("good", 3, 5, seed, simulate=True), []
    assert before.tokens[2] == faulty
    with pytest.raises(obliq.RangeError, match="After 3 new tokens"):
        program.generate("good", 8, 5, seed, pieces.append)
    assert "".join(pieces) == before.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((text_of(100), 13), "100 tokens, so with 13 new ones it is past the limit of 112"),
        (("", 1), "no tokens"),
        (("good", 0), "max_new_tokens"),
        (("good", 1, -1), "temperature"),
        (("good", 1, float("nan")), "temperature"),
        (("good", 1, 6), "up to 5"),
        (("good", 1, 1, "x"), "seed"),
        ((["good"], 1), "list of chat messages"),
        (([{"role": "user", "content": "a", "x": {1}}], 1), "plain data"),
    ],
)
def test_a_bad_request_names_its_cause(program, arguments, message):
    with pytest.raises(obliq.InputError, match=message):
        program.generate(*arguments)


def test_each_kind_of_model_refuses_the_others_calls(program, mlp_program):
    for call in (program.predict, program.run, program.tokenize):
        with pytest.raises(obliq.InputError, match="Call generate"):
            call("good")
    with pytest.raises(obliq.InputError, match="does not generate text"):
        mlp_program.generate("good")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template"),
        ("{{ ''.__class__.__mro__ }}", "SecurityError"),
        ("{{ messages.append(1) }}", "SecurityError"),
        ("{{ raise_exception('roles must alternate\x1b') }}", r"roles must alternate\\x1b"),
        ("{{ 'a' * 10**10 }}", "MemoryError"),
        ("{{ 'a' * 10**6 }}", "limit is 200,000"),
        ("{% for a in range(10**5) %}{% for b in range(10**5) %}{% endfor %}{% endfor %}", "time"),
    ],
)
def test_a_template_stays_in_its_sandbox(program, template, message):
    with pytest.raises(obliq.InputError, match=message):
        with_decoding(program, chat_template=template).generate([{"role": "user", "content": "a"}])


def test_a_character_is_told_only_when_it_is_whole():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({x: i for i, x in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    vocabulary, pieces = Vocabulary(tokenizer.to_str(), 0), []
    text, ids = (
        _Text(vocabulary, tokenizer.encode("é").ids, pieces.append),
        tokenizer.encode("a🍂b").ids,
    )
    for count in range(1, len(ids) + 1):
        text.tell(ids[:count])
    assert pieces == ["a", "🍂", "b"]


@pytest.mark.parametrize(
    ("family", "settings", "error", "message"),
    [
        ("mistral", {"sliding_window": 8}, obliq.UnsupportedModelError, "last 8 tokens only"),
        ("gemma2", {"head_dim": 8}, obliq.UnsupportedModelError, "softcap"),
        ("bloom", {}, obliq.UnsupportedModelError, "positions of its tokens"),
        ("gpt2", {"max_position_embeddings": 12}, obliq.InputError, "from 2 to 12"),
    ],
)
def test_a_model_that_would_answer_otherwise_is_refused(tmp_path, family, settings, error, message):
    sizes = {"num_key_value_heads": 2} if family != "gpt2" else {}
    text_models.save_model(tmp_path, family, "ForCausalLM", **sizes | settings)
    with pytest.raises(error, match=message):
        obliq.compile(tmp_path, task="text-generation", tokens=16)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda part: replace(part, decoding=replace(part.decoding, tokens=TOKENS + 16)),
        lambda part: replace(part, plans=part.plans[::2]),
        lambda part: replace(
            part, plans=(replace(part.plans[0], entry="prefill"), *part.plans[1:])
        ),
        lambda part: replace(part, task="embedding"),
        lambda part: replace(part, vocabulary=None),
    ],
)
def test_an_offer_that_cannot_generate_is_refused(program, spoil):
    with pytest.raises(public.FormatError):
        public.decode_public(public.encode_public(spoil(program.bundle.public_part)))


def test_the_entry_points_share_their_weights_and_reveal_only_a_token(program):
    def pools(plan):
        own = [x.attributes for x in plan.instructions if x.op == "pool"]
        return {(*x["weights"], *x["tile"], x["bits"]) for x in own if "weights" in x}

    step, *others = program.bundle.plans
    assert all(pools(plan) <= pools(step) for plan in others) and pools(others[0])
    report = program.report()
    # The 20 ids take 6 signed bits, beside the range bit.
    assert report.revealed_bits == 7
    assert [(x.name, x.capacity) for x in report.entry_points] == [
        ("step", 80),
        ("prefill", 80),
        ("step", 128),
        ("prefill", 128),
    ]
    assert not others[0].schedule.output_sizes
