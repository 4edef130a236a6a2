"""Text to token ids, padded to a length bucket."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from obliq.errors import InputError
from obliq.formatting import printable
from obliq.plan import Plan
from obliq.plan.encoding import Arrays
from obliq.runtime.task import Problem

if TYPE_CHECKING:
    from tokenizers import Encoding, Tokenizer


# A longer text is refused before the tokenizer spends time and memory on it.
MAX_CHARACTERS = 200_000


class Tokens(NamedTuple):
    ids: list[int]
    # Which text of a pair each token belongs to, as the tokenizer numbers them.
    types: list[int]


@dataclass(frozen=True)
class Vocabulary:
    """The public text side of a model."""

    # The content of a Hugging Face tokenizer.json.
    tokenizer_json: str
    pad_id: int
    # A classifier's names for its logits, and whether it picks one, several or none of them.
    labels: tuple[str, ...] = ()
    problem: Problem = "single_label"
    takes_pairs: bool = False
    # A sentence-transformers model puts this before each text, and reads so many tokens.
    prompt: str = ""
    tokens_read: int | None = None

    def tokens(self, text: str, text_pair: str | None = None, *, cut: bool = False) -> Tokens:
        encoding = self.encode(text, text_pair, cut=cut)
        return Tokens(encoding.ids, encoding.type_ids)

    def encode(self, text: str, text_pair: str | None = None, *, cut: bool = False) -> Encoding:
        """With `cut`, the text ends where the model's own library stops reading."""
        _check_text(text)
        if text_pair is not None:
            _check_text(text_pair)
            if not self.takes_pairs:
                raise InputError(
                    "This bundle takes one text, and no pair. If the model is made for pairs, "
                    "convert it again."
                )
        with _tokenizing():
            tokenizer = self._cutting_tokenizer if cut else self._tokenizer
            # transformers takes an empty second text for none.
            return tokenizer.encode(self.prompt + text, text_pair or None)

    def unmarked_ids(self, text: str) -> list[int]:
        """Without the markers that the tokenizer puts around a text."""
        _check_text(text)
        with _tokenizing():
            return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def text_of(self, ids: Sequence[int]) -> str:
        """Markers such as the end token are left out."""
        with _tokenizing():
            return str(self._tokenizer.decode(list(ids), skip_special_tokens=True))

    def spelled(self, tokens: Sequence[tuple[int, str]]) -> str:
        """Join tokens into text. Each is an id, and its own characters in case that is unknown."""
        with _tokenizing():
            tokenizer = self._tokenizer
            pieces = [
                characters if number == self._unknown_id else str(tokenizer.id_to_token(number))
                for number, characters in tokens
            ]
            return str(tokenizer.decoder.decode(pieces)) if tokenizer.decoder else " ".join(pieces)

    def pad(self, tokens: Tokens, length: int) -> Arrays:
        """Every input that a text model may ask for, as a batch of one."""
        positions, padding = np.arange(length, dtype=np.int64)[None], length - len(tokens.ids)
        return {
            "input_ids": np.array([[*tokens.ids, *[self.pad_id] * padding]], np.int64),
            "attention_mask": (positions < len(tokens.ids)).astype(np.int64),
            "token_type_ids": np.array([[*tokens.types, *[0] * padding]], np.int64),
            "position_ids": positions,
        }

    def chosen_labels(self, logits: NDArray[Any]) -> list[str] | None:
        """The labels that one row of logits stands for. None where they are plain numbers."""
        if self.problem == "multi_label":
            return [label for label, logit in zip(self.labels, logits, strict=True) if logit > 0]
        is_choice = self.problem != "regression" and len(self.labels) > 1
        return [self.labels[int(logits.argmax())]] if is_choice else None

    @cached_property
    def _unknown_id(self) -> int | None:
        model = json.loads(self.tokenizer_json)["model"]
        name = model.get("unk_token")
        unknown: int | None = self._tokenizer.token_to_id(name) if name else model.get("unk_id")
        return unknown

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return self._new_tokenizer()

    @cached_property
    def _cutting_tokenizer(self) -> Tokenizer:
        tokenizer = self._new_tokenizer()
        if self.tokens_read:
            tokenizer.enable_truncation(self.tokens_read)
        return tokenizer

    def _new_tokenizer(self) -> Tokenizer:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.tokenizer_json)
        # Some tokenizer files would cut a long text in silence.
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer


@contextmanager
def _tokenizing() -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in tokenizers is no Exception.
        raise InputError(f"The model's tokenizer is unusable: {printable(str(error))}") from error


def _check_text(text: str) -> None:
    if not isinstance(text, str):
        raise InputError(f"Give one text as a string, not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"The text has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. Shorten "
            "or split it."
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError("The text is not valid Unicode; give it in UTF-8.") from error


def bucket_of(plan: Plan) -> int:
    """The padded length that a text model's plan takes; 0 for any other plan."""
    shapes = [spec.shape for spec in plan.inputs if spec.name == "input_ids"]
    return shapes[0][-1] if shapes and shapes[0] else 0


def choose_bucket(buckets: Sequence[int], tokens: int) -> int:
    if tokens < 1:
        raise InputError("The text has no tokens, and this model needs at least 1.")
    if tokens > max(buckets):
        raise InputError(
            f"The text has {tokens} tokens, and the limit is {max(buckets)}. Shorten or split it, "
            "or compile the model for more tokens (--tokens)."
        )
    return min(bucket for bucket in buckets if bucket >= tokens)


def plan_for_tokens(plans: Sequence[Plan], tokens: int | None) -> int:
    """The index of the plan with the smallest bucket for that many tokens; 0 for None."""
    if tokens is None:
        return 0
    buckets = [bucket_of(plan) for plan in plans]
    if not any(buckets):
        raise InputError("This is no text model, so leave out the number of tokens.")
    return buckets.index(choose_bucket(buckets, tokens))


def tokenize(
    vocabulary: Vocabulary | None, plans: Sequence[Plan], text: str, text_pair: str | None
) -> Arrays:
    return encode_for_plans(vocabulary, plans, text, text_pair)[2]


def encode_for_plans(
    vocabulary: Vocabulary | None, plans: Sequence[Plan], text: str, text_pair: str | None
) -> tuple[Encoding, Plan, Arrays]:
    """The text's tokens, the plan of the smallest bucket for them, and that plan's inputs."""
    if vocabulary is None:
        raise InputError(
            "This model has no tokenizer, so give it arrays (--input) or an image. To query with "
            "text, convert a Hugging Face model by its name or folder."
        )
    # A text past the largest bucket is an error. It is cut only where the model stops reading.
    cut = vocabulary.tokens_read is not None and vocabulary.tokens_read < max(map(bucket_of, plans))
    encoding = vocabulary.encode(text, text_pair, cut=cut)
    plan = plans[plan_for_tokens(plans, len(encoding))]
    arrays = vocabulary.pad(Tokens(encoding.ids, encoding.type_ids), bucket_of(plan))
    names = {spec.name for spec in plan.inputs}
    return encoding, plan, {name: array for name, array in arrays.items() if name in names}
