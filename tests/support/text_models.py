"""Tiny Hugging Face folders with random weights, and a real tokenizer of their own."""

import json

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

SPECIAL = {"cls_token": "[CLS]", "pad_token": "[PAD]", "sep_token": "[SEP]", "unk_token": "[UNK]"}
WORDS = [
    *SPECIAL.values(),
    *[
        "good",
        "Good",
        "bad",
        "film",
        "no",
        "yes",
        "who",
        "Who",
        "wrote",
        "it",
        "Ann",
        "query",
        ":",
        "?",
        ".",
        "!",
    ],
]
SIZES = {
    "vocab_size": len(WORDS),
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "max_position_embeddings": 32,
    "initializer_range": 0.2,
    "pad_token_id": WORDS.index("[PAD]"),
    "bos_token_id": 0,
    "eos_token_id": 2,
}


def save_tokenizer(folder, *, types=False, markers=True, padding=True):
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    if markers:
        tokenizer.post_processor = processors.TemplateProcessing(
            single="[CLS] $A [SEP]",
            pair="[CLS] $A [SEP] $B:1 [SEP]:1",
            special_tokens=[(token, WORDS.index(token)) for token in ("[CLS]", "[SEP]")],
        )
    special = {name: token for name, token in SPECIAL.items() if padding or name != "pad_token"}
    names = ["input_ids", *["token_type_ids"] * types, "attention_mask"]
    fast = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, model_input_names=names, **special
    )
    fast.save_pretrained(folder)
    path = folder / "tokenizer_config.json"
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": names}
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def save_model(folder, family, head="ForSequenceClassification", tokenizer=None, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | settings)
    model = getattr(transformers, f"AutoModel{head}").from_config(config).eval()
    model.save_pretrained(folder)
    save_tokenizer(folder, **tokenizer or {})
    return model


def save_sentence_model(folder, pooling=None, general=None, transformer=None, normalize=True):
    save_model(folder, "bert", "", {"types": True})
    kinds = ["Transformer", "Pooling", *["Normalize"] * normalize]
    stages = [
        {
            "idx": i,
            "name": str(i),
            "path": kind * (i > 0),
            "type": f"sentence_transformers.models.{kind}",
        }
        for i, kind in enumerate(kinds)
    ]
    files = {
        "modules.json": stages,
        "Pooling/config.json": {"word_embedding_dimension": 16}
        | (pooling or {"pooling_mode_mean_tokens": True}),
        "config_sentence_transformers.json": general or {},
        "sentence_bert_config.json": transformer or {},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def library_outputs(folder, head, *texts):
    """What transformers answers for the raw text, with nothing of obliq."""
    model = getattr(transformers, f"AutoModel{head}").from_pretrained(folder)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(*texts, return_tensors="pt")
    return {k: y.detach().numpy() for k, y in model(**inputs).items() if torch.is_tensor(y)}
