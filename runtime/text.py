"""Text to token ids, padded to a length bucket."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from obliq.errors import InputError
from obliq.plan import Plan
from obliq.plan.encoding import Arrays

if TYPE_CHECKING:
    from tokenizers import Tokenizer


@dataclass(frozen=True)
class Vocabulary:
    """The public text side of a model."""

    # The content of a Hugging Face tokenizer.json.
    tokenizer_json: str
    pad_id: int
    # A classifier's names for its logits.
    labels: tuple[str, ...] = ()

    def ids(self, text: str) -> list[int]:
        if not isinstance(text, str):
            raise InputError(f"Give one text as a string, not {type(text).__name__}.")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError("The text is not valid Unicode; give it in UTF-8.") from error
        try:
            return list(self._tokenizer.encode(text).ids)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in tokenizers is no Exception.
            raise InputError(f"The model's tokenizer is unusable: {error}") from error

    def pad(self, ids: Sequence[int], length: int) -> Arrays:
        """Every input that a text model may ask for, as a batch of one."""
        positions = np.arange(length, dtype=np.int64)[None]
        return {
            "input_ids": np.array([[*ids, *[self.pad_id] * (length - len(ids))]], dtype=np.int64),
            "attention_mask": (positions < len(ids)).astype(np.int64),
            "token_type_ids": np.zeros_like(positions),
            "position_ids": positions,
        }

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.tokenizer_json)
        # Some tokenizer files would cut a long text in silence.
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer


def bucket_of(plan: Plan) -> int:
    """The padded length that a text model's plan takes; 0 for any other plan."""
    shapes = [spec.shape for spec in plan.inputs if spec.name == "input_ids"]
    return shapes[0][-1] if shapes and shapes[0] else 0


def choose_bucket(buckets: Sequence[int], tokens: int) -> int:
    if tokens < 1:
        raise InputError("The text has no tokens, and this model needs at least 1.")
    if tokens > max(buckets):
        raise InputError(
            f"The text has {tokens} tokens, and the limit is {max(buckets)}. Shorten or split it."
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


def tokenize(vocabulary: Vocabulary | None, plans: Sequence[Plan], text: str) -> Arrays:
    if vocabulary is None:
        raise InputError(
            "This model has no tokenizer, so give it arrays (--input). To query with text, "
            "convert a Hugging Face model by its name or folder."
        )
    ids = vocabulary.ids(text)
    plan = plans[plan_for_tokens(plans, len(ids))]
    arrays = vocabulary.pad(ids, bucket_of(plan))
    names = {spec.name for spec in plan.inputs}
    return {name: array for name, array in arrays.items() if name in names}
