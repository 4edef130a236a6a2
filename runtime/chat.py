"""A prompt's token ids: of a text as it is, or of chat messages through the model's template."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from obliq.errors import InputError
from obliq.formatting import printable
from obliq.plan.decoding import Decoding
from obliq.runtime.text import MAX_CHARACTERS, Vocabulary

Prompt = str | Sequence[Mapping[str, Any]]

# The sandbox limits its own processor time. This is for a machine that has none to give it.
_MOST_SECONDS = 60


def prompt_ids(vocabulary: Vocabulary, decoding: Decoding, prompt: Prompt) -> list[int]:
    if isinstance(prompt, str):
        return vocabulary.tokens(prompt).ids
    messages: list[Any] = list(prompt) if isinstance(prompt, Sequence) else []
    if not (messages and all(map(_is_message, messages))):
        raise InputError(
            'A prompt is a string, or a list of chat messages such as {"role": "user", '
            '"content": "Hello"}.'
        )
    if decoding.chat_template is None:
        raise InputError("This model has no chat template. Give the prompt as a string.")
    # The template has written the markers that the tokenizer would add.
    return vocabulary.unmarked_ids(_rendered(decoding, list(map(dict, messages))))


def _is_message(message: object) -> bool:
    return isinstance(message, Mapping) and all(
        isinstance(message.get(key), str) for key in ("role", "content")
    )


def _rendered(decoding: Decoding, messages: list[dict[str, Any]]) -> str:
    if (size := sum(len(message["content"]) for message in messages)) > MAX_CHARACTERS:
        raise InputError(
            f"The messages have {size:,} characters, and the limit is {MAX_CHARACTERS:,}. Shorten "
            "them."
        )
    names = {**decoding.special_tokens, "messages": messages, "add_generation_prompt": True}
    names |= {"tools": None, "documents": None}
    # One character more lets the tokenizer name the limit.
    request = {"template": decoding.chat_template, "names": names, "limit": MAX_CHARACTERS + 1}
    # -P: the modules beside the file must not shadow installed packages.
    command = [sys.executable, "-P", str(Path(__file__).with_name("chat_sandbox.py"))]
    try:
        text = json.dumps(request).encode()
    except (TypeError, ValueError) as error:
        raise InputError(f"A message holds more than plain data: {error}.") from error
    try:
        done = subprocess.run(
            command, input=text, capture_output=True, timeout=_MOST_SECONDS, check=True
        )
        answer: dict[str, str] = json.loads(done.stdout)
    except subprocess.SubprocessError:
        answer = {"error": "it was stopped, as it takes too much time or memory"}
    if "text" not in answer:
        raise InputError(
            f"The model's chat template fails on these messages: {printable(answer['error'])}. "
            "Change them, or give the prompt as a string."
        )
    return answer["text"]
