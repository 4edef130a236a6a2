"""A private search: one query embeds a text, ranks 20,000 passages, and returns the best five.

    python examples/private_search.py [QUESTION [FILE]]

The server learns neither the question nor which passages were found, and the client gets those five
and nothing of the others. FILE holds one passage a line. Without it, the passages are made up.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import obliq
import torch
from sentence_transformers import SentenceTransformer

NAME, TOKENS, BEST = "sentence-transformers/all-MiniLM-L6-v2", 32, 5


def made_up_passages():
    """25 things, 20 events, 8 towns and 5 days give 20,000 sentences."""
    things = (
        "bakery pharmacy library hospital school cinema bank museum airport hotel gym church zoo "
        "harbour brewery garage theatre stadium market prison farm bookshop kindergarten mill court"
    )
    events = (
        "caught fire, was flooded, was robbed, lost power, hired staff, went bankrupt, was sold, "
        "won a prize, raised its prices, reopened, was hacked, went on strike, was inspected, "
        "got a new roof, held a party, was sued, moved away, was evacuated, was painted, shut early"
    )
    towns = "Lisbon Oslo Cairo Lima Osaka Denver Nairobi Perth"
    days = "Monday Tuesday Wednesday Thursday Friday"
    parts = itertools.product(things.split(), towns.split(), events.split(", "), days.split())
    return [f"The {thing} in {town} {event} on {day}." for thing, town, event, day in parts]


class Search(torch.nn.Module):
    """All of this is the server's secret: the encoder, the passages' vectors and their text."""

    def __init__(self, encoder, passages):
        super().__init__()
        self.encoder = encoder
        vectors = encoder.encode(passages, batch_size=256, normalize_embeddings=True)
        self.register_buffer("vectors", torch.from_numpy(vectors))
        # Zeros pad each passage to the longest, so that no row's length shows.
        rows = np.array([passage.encode() for passage in passages])
        self.register_buffer("texts", torch.from_numpy(rows[:, None].view(np.uint8)))

    def forward(self, input_ids, attention_mask):
        features = self.encoder({"input_ids": input_ids, "attention_mask": attention_mask})
        scores = features["sentence_embedding"] @ self.vectors.T
        return self.texts[scores.topk(BEST).indices]


def tokens(text):
    padded = encoder.tokenizer(text, padding="max_length", max_length=TOKENS, return_tensors="pt")
    if padded.input_ids.shape[1] > TOKENS:
        sys.exit(f"The question has more than {TOKENS} tokens. Shorten it, or raise TOKENS.")
    return padded.input_ids, padded.attention_mask


def as_text(rows):
    return [row.tobytes().rstrip(b"\0").decode() for row in rows[0].numpy()]


question = sys.argv[1] if sys.argv[1:] else "Did thieves break into a chemist's shop in Norway?"
text = Path(sys.argv[2]).read_text("utf-8-sig") if sys.argv[2:] else "\n".join(made_up_passages())
encoder = SentenceTransformer(NAME, device="cpu")
search = Search(encoder, [line for line in text.split("\n") if line.strip()]).eval()

samples = ["Where was there a fire?", "bank", "Which hotel in Egypt had a blackout this week?"]
secure = obliq.wrap(search, tokens(samples[0]), calibration=map(tokens, samples[1:]))

private, plain = secure(*tokens(question)), search(*tokens(question))
print("private:", *map(repr, as_text(private)), "float:", *map(repr, as_text(plain)), sep="\n")
print(secure.stats)
