"""The client's loop that generates a reply, whoever runs its plans."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from obliq.errors import InputError, RangeError
from obliq.plan import Plan
from obliq.plan import decoding as entries
from obliq.plan.decoding import CHUNK, IDS, MAX_GUMBEL, MAX_TEMPERATURE, NOISE, TOKEN, Cursor
from obliq.plan.encoding import Integers, decoded, encode_inputs
from obliq.runtime.bundle.public import PublicPart
from obliq.runtime.chat import Prompt, prompt_ids
from obliq.runtime.stats import Stats
from obliq.runtime.text import Vocabulary

DEFAULT_NEW_TOKENS = 32
# A decoder gives this for a character of which it has only the first bytes.
_UNFINISHED = "\ufffd"


@dataclass(frozen=True)
class Reply:
    """What `generate` returns.

    Attributes:
        text: The new text alone, without markers such as the end token.
        tokens: The new ids. The last is the end token, if the model has chosen it.
        stats: The `Stats` of the whole reply, or None if it was simulated. A block that was
            prepared while steps ran counts only the seconds for which the reply waited.
    """

    text: str
    tokens: list[int]
    stats: Stats | None


class Runs(Protocol):
    """Runs the plans of one reply in their order, on one state."""

    stats: Stats | None
    # The first failed range check, where it can be named.
    failure: RangeError | None

    def run(self, query: Integers) -> Integers: ...


# Takes the index of the plan of each run. The caller may stop before the last.
OpenRuns = Callable[[Sequence[int]], AbstractContextManager[Runs]]


@dataclass(frozen=True)
class Request:
    """Whatever can be refused is refused when this is made, before anything is sent."""

    ids: list[int]
    steps: int
    temperature: float
    generator: np.random.Generator

    @staticmethod
    def of(public: PublicPart, prompt: Prompt, steps: Any, temperature: Any, seed: Any) -> Request:
        if public.decoding is None or public.vocabulary is None:
            raise InputError(
                'This model does not generate text. Convert one with task="text-generation" '
                "(--task text-generation)."
            )
        if not isinstance(steps, numbers.Integral) or steps < 1:
            raise InputError(f"max_new_tokens is {steps!r}; give a whole number from 1.")
        if (
            not isinstance(temperature, numbers.Real)
            or not 0 <= float(temperature) <= MAX_TEMPERATURE
        ):
            raise InputError(
                f"The temperature is {temperature!r}; give 0 for the best token each time, or up "
                f"to {MAX_TEMPERATURE:g}."
            )
        if seed is not None and (not isinstance(seed, numbers.Integral) or seed < 0):
            raise InputError(f"seed is {seed!r}; give a whole number from 0, or None.")
        ids, limit = prompt_ids(public.vocabulary, public.decoding, prompt), public.decoding.tokens
        if not ids:
            raise InputError("The prompt has no tokens, and this model needs at least 1.")
        if len(ids) + int(steps) > limit:
            raise InputError(
                f"The prompt has {len(ids)} tokens, so with {steps} new ones it is past the limit "
                f"of {limit}. Shorten it, lower max_new_tokens (--max-new-tokens), or compile the "
                "model for more tokens (--tokens)."
            )
        highest = min(
            spec.high for plan in public.plans for spec in plan.inputs if spec.name == IDS
        )
        if max(ids) > highest:
            raise InputError(
                f"The prompt has the token {max(ids)}, and the model's ids end at {highest:.0f}. "
                "Leave out the marker that its tokenizer has and its table lacks."
            )
        generator = np.random.default_rng(None if seed is None else int(seed))
        return Request(ids, int(steps), float(temperature), generator)

    def noise_for(self, plan: Plan) -> Any:
        """The largest of logit + t * Gumbel noise is a draw from softmax(logits / t)."""
        shape = next(spec.shape for spec in plan.inputs if spec.name == NOISE)
        return self.temperature * np.minimum(self.generator.gumbel(size=shape), MAX_GUMBEL)


def generate(
    public: PublicPart,
    request: Request,
    open_runs: OpenRuns,
    on_text: Callable[[str], Any] | None,
    all_steps: bool,
) -> Reply:
    assert public.decoding and public.vocabulary
    order = entries.order_of_runs(public.plans, len(request.ids), request.steps)
    plans, (*read, token) = [public.plans[index] for index in order], request.ids
    cursor, chunks = Cursor(request.ids[0]), len(order) - request.steps
    text = _Text(public.vocabulary, request.ids, on_text)
    tokens, is_over, failure = list[int](), False, None
    with open_runs(order) as runs:
        for number, plan in enumerate(plans[:chunks]):
            chunk = read[number * CHUNK : (number + 1) * CHUNK]
            runs.run(encode_inputs(plan, cursor.advance(chunk, CHUNK, entries.capacity_of(plan))))
        for plan in plans[chunks:]:
            inputs = cursor.advance([token], 1, entries.capacity_of(plan))
            revealed = runs.run(encode_inputs(plan, inputs | {NOISE: request.noise_for(plan)}))
            token = int(decoded(plan, revealed)[TOKEN][0])
            if not is_over and plan.has_range_bit and not revealed[-1].all():
                is_over, failure = True, runs.failure or _range_error(len(tokens))
            elif not is_over:
                tokens.append(token)
                is_over = token in public.decoding.end_ids
            # Telling takes time, and the server would see when that stops.
            if not all_steps:
                text.tell(tokens)
                if is_over:
                    break
    whole = text.tell(tokens, is_final=True)
    if failure:
        raise failure
    return Reply(whole, tokens, runs.stats)


def _range_error(done: int) -> RangeError:
    return RangeError(
        f"After {done} new tokens, a value inside the model left the range that it was compiled "
        "for. Compile again with texts like this one as calibration (--calibration of `obliq "
        "convert`)."
    )


class _Text:
    """Hands out a reply's text as soon as its characters are whole."""

    def __init__(
        self, vocabulary: Vocabulary, prompt: list[int], on_text: Callable[[str], Any] | None
    ) -> None:
        self._vocabulary, self._prompt, self._on_text = vocabulary, prompt, on_text
        self._before, self._told = vocabulary.text_of(prompt), 0

    def tell(self, tokens: list[int], *, is_final: bool = False) -> str:
        # Some tokenizers drop the space before a text's first word, so the prompt is read too.
        text = self._vocabulary.text_of([*self._prompt, *tokens])
        goes_on = text.startswith(self._before)
        text = text[len(self._before) :] if goes_on else self._vocabulary.text_of(tokens)
        text = text if is_final else text.rstrip(_UNFINISHED)
        if self._on_text and len(text) > self._told:
            piece, self._told = text[self._told :], len(text)
            self._on_text(piece)
        return text


def block_at(plans: Sequence[Plan], order: Sequence[int], place: int) -> int:
    """How many of the runs from that place on are prepared together."""
    block = order[place : place + plans[order[place]].schedule.runs]
    return next((count for count, index in enumerate(block) if index != block[0]), len(block))
