"""Tiny random decoders, and what transformers makes of their replies."""

import json

import torch
import transformers
from tokenizers import pre_tokenizers

from support.text_models import WORDS, save_model

TOKENS = 112
TEMPLATE = (
    "{{ cls_token }}{% for m in messages %} {{ 'Who' if m.role == 'user' else 'Ann' }} : "
    "{{ m.content }}{% endfor %}{% if add_generation_prompt %} Ann :{% endif %}"
)
# No calibration text has this word. Its embedding is far too small to be normalised.
FAULTY_WORD = "query"


def save_decoder(folder, family, **settings):
    own = {
        "num_hidden_layers": 2,
        "max_position_embeddings": 128,
        "eos_token_id": None,
        "pad_token_id": None,
    }
    if family in ("llama", "qwen2", "mistral"):
        own |= {"num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-12}
    own |= {"vocab_size": 257} if family == "qwen2" else {}
    model = save_model(folder, family, "ForCausalLM", {"markers": False}, **own | settings)
    if family == "qwen2":  # transformers reads any tokenizer of this family as one of bytes.
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        transformers.Qwen2Tokenizer({x: i for i, x in enumerate(alphabet)}, []).save_pretrained(
            folder
        )
    if family == "llama":
        faulty = WORDS.index(FAULTY_WORD)
        model.get_input_embeddings().weight.data[faulty] *= 1e-3
        # Its logit is the mean of all, so only a draw can choose it.
        model.lm_head.weight.data[faulty] = model.lm_head.weight.data.mean(0)
        model.save_pretrained(folder)
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"chat_template": TEMPLATE}))
    return folder


def library_logits(folder, prompt, tokens):
    """Before each of the new tokens, and after the last."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if isinstance(prompt, str):
        ids = tokenizer(prompt).input_ids
    else:
        ids = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=False)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    with torch.no_grad():
        return model(torch.tensor([[*ids, *tokens]])).logits[0, len(ids) - 1 :]


def assert_greedy(folder, prompt, tokens, within=0.05):
    logits = library_logits(folder, prompt, tokens)[:-1]
    assert (logits.amax(-1) - logits[range(len(tokens)), tokens]).max() <= within
