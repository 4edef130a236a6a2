"""A cross-encoder scores how well each passage answers a secret question."""

import obliq
from transformers import pipeline

NAME = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUESTION = "How long does a tick bite take to cause a rash?"
PASSAGES = [
    "The rash appears between three and thirty days after the bite.",
    "Ticks live in tall grass and at the edges of woods.",
]

program = obliq.compile(NAME, tokens=[32])
library = pipeline("text-classification", NAME)

private = [program.predict(QUESTION, text_pair=passage)[0] for passage in PASSAGES]
plain = [library({"text": QUESTION, "text_pair": passage}) for passage in PASSAGES]
for passage, ours, theirs in zip(PASSAGES, private, plain, strict=True):
    print(f"private: {ours['score']:.4f}, float: {theirs['score']:.4f}  {passage}")
print(program.stats)
