"""BERT-base at 128 tokens: every token's hidden state, computed privately."""

import obliq
import torch
from transformers import AutoModel, AutoTokenizer

NAME = "google-bert/bert-base-uncased"
model, tokenizer = AutoModel.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME)


def tokens(text):
    return tokenizer(text, padding="max_length", max_length=128, return_tensors="pt")


example = tokens("The harbour was quiet, and the last ferry had left an hour before. " * 8)
samples = [tokens("Hello!"), tokens("Is 3 + 4 equal to 7?")]
# An error of 2% in the worst of 768 columns is plenty for embeddings, and costs fewer bytes.
secure = obliq.wrap(model, example, calibration=samples, tolerance=0.02)

query = tokens("My doctor changed the dose last week, and I have slept badly ever since. " * 5)
private, plain = secure(**query).last_hidden_state, model(**query).last_hidden_state
cosine = torch.cosine_similarity(private, plain, dim=-1).min().item()
print(f"lowest cosine of a token with the float model's: {cosine:.5f}")
print(secure.stats)
