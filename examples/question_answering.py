"""DistilBERT finds the answer to a secret question in a secret text."""

import obliq
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

NAME = "distilbert/distilbert-base-cased-distilled-squad"
QUESTION = "When does the lease end?"
CONTEXT = (
    "The tenant pays 1,450 euros a month. The lease began in April 2024 and ends on 31 March 2029, "
    "unless either side gives notice three months ahead."
)

program = obliq.compile(NAME, tokens=[64])
private = program.predict(QUESTION, text_pair=CONTEXT)

# transformers 5 has no pipeline for this task, so the float answer is the likeliest start and end.
tokens = AutoTokenizer.from_pretrained(NAME)(QUESTION, CONTEXT, return_tensors="pt")
outputs = AutoModelForQuestionAnswering.from_pretrained(NAME)(**tokens)
start = tokens.token_to_chars(int(outputs.start_logits.argmax())).start
end = tokens.token_to_chars(int(outputs.end_logits.argmax())).end
plain = {"answer": CONTEXT[start:end], "start": start, "end": end}
print(f"private: {private}\nfloat: {plain}")
print(program.stats)
