"""A bundle: one model's variants and what reads its raw input, as they are saved and served."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from obliq.plan import Plan
from obliq.plan.decoding import Decoding
from obliq.plan.table import Table
from obliq.plan.variant import Variant
from obliq.runtime.bundle.public import (
    PublicPart,
    encode_public,
)
from obliq.runtime.image import ImageSettings
from obliq.runtime.task import Task
from obliq.runtime.text import Vocabulary

MODEL_ID_BYTES = 16


def new_model_id() -> str:
    return secrets.token_hex(MODEL_ID_BYTES)


@dataclass(frozen=True)
class Bundle:
    variants: Sequence[Variant]
    vocabulary: Vocabulary | None = None
    task: Task | None = None
    image: ImageSettings | None = None
    table: Table | None = None
    # The public part as it was read: encoding it again might change its fingerprint.
    stored_public: bytes | None = None
    # Drawn at random, since a hash would let a client test a guess at the weights.
    model_id: str = field(default_factory=new_model_id)
    decoding: Decoding | None = None

    @property
    def plans(self) -> tuple[Plan, ...]:
        return tuple(variant.plan for variant in self.variants)

    @property
    def public_part(self) -> PublicPart:
        return PublicPart(
            self.plans, self.vocabulary, self.task, self.image, self.table, self.decoding
        )

    @cached_property
    def public(self) -> bytes:
        """What a server sends to its clients."""
        return self.stored_public or encode_public(self.public_part)
