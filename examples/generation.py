"""DistilGPT-2 on a server continues a client's prompt. Only the client sees the text."""

import numpy as np
import obliq
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
PROMPT = "The capital of the United States is"
NEW_TOKENS = 16

program = obliq.compile(NAME, task="text-generation", tokens=64)
with obliq.serve(program) as server, obliq.connect(server.address) as session:
    print(PROMPT, end="")
    result = session.generate(
        PROMPT, NEW_TOKENS, on_text=lambda text: print(text, end="", flush=True)
    )

tokenizer = AutoTokenizer.from_pretrained(NAME)
inputs = tokenizer(PROMPT, return_tensors="pt")
ids = AutoModelForCausalLM.from_pretrained(NAME).generate(**inputs, max_new_tokens=NEW_TOKENS)
private, plain = np.array(result.tokens), ids[0, inputs.input_ids.shape[1] :].numpy()
print(f"\nfloat: {tokenizer.decode(plain)!r}")
print(result.stats)
