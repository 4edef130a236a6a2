"""Four tokens of greedy generation with DistilGPT-2, in one private query.

Each argmax stays secret-shared and picks the next embedding, so only the client sees the tokens.
"""

import obliq
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
NEW_TOKENS = 4
tokenizer = AutoTokenizer.from_pretrained(NAME)


class Greedy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(NAME)

    def forward(self, input_ids):
        cache, chosen = None, []
        for _ in range(NEW_TOKENS):
            logits, cache = self.model(input_ids, cache, use_cache=True)[:2]
            input_ids = logits[:, -1:].argmax(-1)
            chosen.append(input_ids)
        return torch.cat(chosen, 1)


def tokens(text):
    return tokenizer(text, return_tensors="pt").input_ids


model = Greedy().eval()
secure = obliq.wrap(model, tokens("She opened the door and saw the"))

prompt = tokens("The capital of the United States is")
private, plain = secure(prompt), model(prompt)
print(f"private: {tokenizer.decode(private[0])!r}, float: {tokenizer.decode(plain[0])!r}")
layers = secure.program.report().to_dict()["nodes"]
print([(x["name"], x["protocol"]) for x in layers if x["op"] == "Gather"])
print(secure.stats)
