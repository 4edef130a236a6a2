"""BERT finds the people, companies and places in a secret sentence."""

import obliq
from transformers import pipeline

NAME = "dslim/bert-base-NER"
TEXT = "Maria Lindqvist will leave Siemens in May and move from Munich to New York."

program = obliq.compile(NAME, tokens=[32])
private = program.predict(TEXT)
plain = pipeline("token-classification", NAME, aggregation_strategy="simple")(TEXT)
print("private:", *private, "float:", *plain, sep="\n")
print(program.stats)
