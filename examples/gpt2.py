"""The next token of a secret prompt, from DistilGPT-2."""

import obliq
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
tokenizer = AutoTokenizer.from_pretrained(NAME)


class NextToken(torch.nn.Module):
    """Returns the last position alone, so obliq skips the other rows of the vocabulary's layer."""

    def __init__(self):
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(NAME)

    def forward(self, input_ids):
        return self.model(input_ids, use_cache=False).logits[:, -1]


def tokens(text):
    return tokenizer(text, return_tensors="pt").input_ids


model = NextToken().eval()
secure = obliq.wrap(model, tokens("She opened the door and saw that the garden was full of"))

# Longer than the example, so the first call compiles for its length.
prompt = tokens("After a long day at work, I like a hot cup of")
private, plain = secure(prompt), model(prompt)
print(
    f"private: {tokenizer.decode(private.argmax())!r}, float: {tokenizer.decode(plain.argmax())!r}"
)
print(f"largest logit error: {(private - plain).abs().max():.3f}")
print(secure.stats)
