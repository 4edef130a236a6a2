"""The embedding application of the FABLE paper: 32 sentences of 16 words, 519,820 known words.

The server screens the words first, so their ids are computed in secret and neither party has them.
"""

import obliq
import torch

WORDS, WIDTH, SENTENCES, LENGTH = 519_820, 32, 32, 16
UNKNOWN = 0


class ScreenedBag(torch.nn.Module):
    """Replaces the words on the server's block list, and sums each sentence's embeddings."""

    def __init__(self):
        super().__init__()
        self.register_buffer("blocked", torch.randint(WORDS, (8,)))
        # Fixed point with 16 bits, as in the paper.
        self.register_buffer(
            "table", torch.randint(-(2**15), 2**15, (WORDS, WIDTH), dtype=torch.int16)
        )

    def forward(self, words):
        is_blocked = (words[..., None] == self.blocked).any(-1)
        screened = torch.where(is_blocked, UNKNOWN, words)
        return self.table[screened].long().sum(1)


torch.manual_seed(0)
model = ScreenedBag().eval()
example = torch.randint(WORDS, (SENTENCES, LENGTH))
secure = obliq.wrap(model, example, input_ranges={"words": (0, WORDS - 1)})

words = torch.randint(WORDS, (SENTENCES, LENGTH))
words[:8, 0] = model.blocked
private, plain = secure(words), model(words)
print(secure.program.report())
print(f"largest error: {(private - plain).abs().max()}")
print(secure.stats)
