"""Measures text generation with one model, between two processes, and prints a line of JSON."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from measure import OBLIQ, Json, peak_bytes, total

PROMPT = "Once upon a time"
# With the new tokens below, the context is about 256.
LONG_PROMPT = "the" + " cat saw the" * 69
FEW, BLOCK, MANY = 4, 16, 64
NEW_TOKENS, PRIVATE_PROMPTS = 32, 3
PROMPTS = (
    "What is the capital of Australia?",
    "Once upon a time",
    "The best way to learn a language is",
    "Explain photosynthesis to a child.",
    "In 1969, two astronauts",
    "Dear hiring manager,",
    "def fibonacci(n):",
    "Hello",
    "Translate to French: I would like a coffee.",
    "The patient was admitted with a fever of 39.4 and",
    "List three uses of baking soda:\n1.",
    "BREAKING: Central bank raises rates by",
    "She opened the door and saw",
    "What is 12 times 14?",
    "Ich wohne seit drei Jahren in Berlin und",
    "The terms of this agreement shall",
    "Write a haiku about autumn rain 🍂",
    "To be, or not to be,",
    "SELECT name FROM customers WHERE",
    "My landlord has not returned my deposit. What can I do?",
)


def reply(address: str, prompt: str, tokens: int) -> Json:
    command = [*OBLIQ, "query", address, "--text", prompt, "--max-new-tokens", str(tokens)]
    with subprocess.Popen([*command, "--all-steps", "--json"], stdout=subprocess.PIPE) as client:
        assert client.stdout
        result: Json = json.load(client.stdout)
        result["client_bytes"] = 1024 * os.wait4(client.pid, 0)[2].ru_maxrss
    return result


def further_token(short: Json, long: Json, tokens: int) -> Json:
    """What each of the tokens costs that the longer reply has more."""
    return {
        f"{name}_{key}": (total(long, key, phases) - total(short, key, phases)) / tokens
        for name, phases in (("all", ("offline", "online")), ("online", ("online",)))
        for key in ("seconds", "bytes", "rounds")
    }


def costs(bundle: Path, many: int, long: bool) -> Json:
    command = [*OBLIQ, "serve", str(bundle), "--listen=127.0.0.1:0", "--until-stdin-closes"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as server:
        assert server.stdout
        address, replies, peaks = server.stdout.readline().decode().split()[-1], {}, {}
        for tokens in (FEW, BLOCK, many):
            replies[tokens] = reply(address, PROMPT, tokens)
            peaks[tokens] = peak_bytes(server.pid) + replies[tokens]["client_bytes"]
        figures = {
            "token": further_token(replies[BLOCK], replies[many], many - BLOCK),
            "peak_bytes": {"few": peaks[FEW], "many": peaks[many]},
            "few": replies[FEW],
        }
        if long:
            short, longer = (reply(address, LONG_PROMPT, tokens) for tokens in (BLOCK, many))
            figures["long_token"] = further_token(short, longer, many - BLOCK)
    return figures


def accuracy(bundle: Path, name: str) -> Json:
    """By how much each token's logit is below the best, in transformers and on the same text."""
    import obliq
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    program, figures = obliq.load(bundle), {}
    for kind, prompts in (("simulated", PROMPTS), ("private", PROMPTS[:PRIVATE_PROMPTS])):
        gaps = []
        for text in prompts:
            chat = [{"role": "user", "content": text}] if tokenizer.chat_template else None
            new = program.generate(chat or text, NEW_TOKENS, simulate=kind == "simulated").tokens
            ids = (
                tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
                if chat
                else tokenizer(text).input_ids
            )
            with torch.no_grad():
                logits = model(torch.tensor([[*ids, *new[:-1]]])).logits[0, -len(new) :]
            gaps += (logits.amax(-1) - logits[range(len(new)), new]).tolist()
        figures[kind] = {"tokens": len(gaps), "others": sum(x > 0 for x in gaps), "gap": max(gaps)}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "link", "rounding", "tokens"):
        parser.add_argument(name)
    parser.add_argument("--accuracy", action="store_true", help="compare tokens, and time nothing")
    parser.add_argument("--new", type=int, default=MANY, help="tokens of the longest reply")
    parser.add_argument("--long", action="store_true", help="also at a context of 256")
    given = parser.parse_args()
    options = [f"--{name}={vars(given)[name]}" for name in ("link", "rounding", "tokens")]
    bundle = (
        Path(__file__).parents[1]
        / "build/generation"
        / Path(given.model).name
        / f"{given.link}-{given.rounding}-{given.tokens}"
    )
    if not bundle.exists():
        task = "--task=text-generation"
        subprocess.run([*OBLIQ, "convert", given.model, "-o", bundle, task, *options], check=True)
    figures = (
        accuracy(bundle, given.model) if given.accuracy else costs(bundle, given.new, given.long)
    )
    json.dump(figures, sys.stdout)


if __name__ == "__main__":
    main()
