"""The calls that a program and a session share: raw input in, the library's answer out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obliq.errors import RangeError
from obliq.plan.encoding import Arrays, bind_inputs
from obliq.runtime.bundle.public import PublicPart
from obliq.runtime.generation import DEFAULT_NEW_TOKENS, Reply, Request, Runs, generate
from obliq.runtime.questions import Question, about_probabilities, pose, require_single_queries
from obliq.runtime.stats import Result, Stats
from obliq.runtime.tables.calls import TableInputs, table_inputs, with_labels
from obliq.runtime.text import tokenize


class Asking(ABC):
    _stats: Stats | None = None

    @property
    @abstractmethod
    def _public(self) -> PublicPart: ...

    @property
    def _live_public(self) -> PublicPart:
        """That of the model that would answer now."""
        return self._public

    @abstractmethod
    def _evaluate(self, inputs: Arrays, simulate: bool) -> Result:
        """Take the plans' own inputs, and give their own outputs."""

    @abstractmethod
    def _reply_runs(
        self, public: PublicPart, order: Sequence[int], simulate: bool
    ) -> AbstractContextManager[Runs]:
        """Run the plans with these indices in turn, on one state."""

    @property
    def input_names(self) -> list[str]:
        """The names of the model's inputs, in their order."""
        table = self._public.table
        return [spec.name for spec in (table.tensors if table else self._public.plans[0].inputs)]

    @property
    def labels(self) -> tuple[str, ...]:
        """A text or image classifier's names for its logits."""
        side = self._public.image or self._public.vocabulary
        return side.labels if side else ()

    @property
    def stats(self) -> Stats | None:
        """What the last `predict` cost. None before the first, and after a simulated one."""
        return self._stats

    def predict(self, data: Any, /, text_pair: str | None = None, *, simulate: bool = False) -> Any:
        """Ask one private query, and return what the model's own library would answer.

        | task | returns |
        |---|---|
        | `text-classification` | `[{"label", "score"}]`, best first |
        | `token-classification` | `[{"entity_group", "score", "word", "start", "end"}]` |
        | `question-answering` | `{"answer", "score", "start", "end"}` |
        | `embedding` | an array |
        | `image-classification` | `[{"label", "score"}]`, the best five |
        | an estimator | an array, with a label or a value for each row |

        Args:
            data: A text, or for an image model a PIL image or the path of a PNG or JPEG file.
                For an estimator a DataFrame, whose columns are found by name, or an array.
            text_pair: The second text of a pair: a passage to rank, or a question's context.
            simulate: On a `Program`, compute in the clear as `simulate` does.
        """
        return self._answer(pose(self._public, data, text_pair), simulate)

    def predict_proba(self, rows: Any, /, *, simulate: bool = False) -> NDArray[np.float64]:
        """As `predict`, but return each row's probabilities, in the order of the classes."""
        return np.asarray(self._answer(about_probabilities(self._public, rows), simulate))

    def generate(
        self,
        prompt: str | Sequence[Mapping[str, Any]],
        max_new_tokens: int = DEFAULT_NEW_TOKENS,
        temperature: float = 0,
        seed: int | None = None,
        on_text: Callable[[str], Any] | None = None,
        *,
        all_steps: bool = False,
        simulate: bool = False,
    ) -> Reply:
        """Generate text in private. The result has `text`, `tokens` (the new ones) and `stats`.

        The server learns how many chunks of 16 tokens the prompt has before its last token, and
        how many steps are prepared and run. That may tell it `max_new_tokens`.

        Args:
            prompt: A string is continued as it is. Chat messages, as in `[{"role": "user",
                "content": "Hello"}]`, go through the model's template.
            max_new_tokens: The reply ends here, or at the model's end token.
            temperature: 0 takes the best token each time. Up to 5 draws from the softmax of the
                logits over that number.
            seed: Makes the draws repeat, except where two tokens are within the rounding.
            on_text: Called with each new piece of text.
            all_steps: Run `max_new_tokens` steps in any case, so that the server learns neither
                the reply's length nor whether it failed. The text then comes in one piece.
            simulate: On a `Program`, compute in the clear as `simulate` does.

        Raises:
            InputError: The prompt and the reply would be too long. Nothing has been sent.
            RangeError: A value left its range. The text that `on_text` got before is right.
        """
        public = self._live_public
        request = Request.of(public, prompt, max_new_tokens, temperature, seed)
        open_runs = partial(self._reply_runs, public, simulate=simulate)
        return generate(public, request, open_runs, on_text, all_steps)

    def tokenize(self, text: str, text_pair: str | None = None) -> Arrays:
        """Return the inputs of a text model for a text or a pair, padded to the smallest bucket."""
        require_single_queries(self._public)
        return tokenize(self._public.vocabulary, self._public.plans, text, text_pair)

    def _inputs(self, positional: Sequence[Any], named: Mapping[str, Any]) -> Arrays:
        """Turn a call's arguments into the plans' own inputs."""
        require_single_queries(self._public)
        plans, table = self._public.plans, self._public.table
        if table is None:
            return bind_inputs(plans[0], positional, named)
        return table_inputs(table, plans, positional, named)

    def _labelled(self, inputs: Arrays, simulate: bool, **options: Any) -> Result:
        """As `_evaluate`, but answer and fail in the terms of the user's table."""
        table = self._public.table

        def labelled(result: Result) -> Result:
            return replace(result, outputs=with_labels(table, result.outputs))

        try:
            return labelled(self._evaluate(inputs, simulate, **options))
        except RangeError as error:
            error.result = error.result and labelled(error.result)
            if isinstance(inputs, TableInputs) and inputs.outlier:
                count = f" In all, {len(error.rows):,} rows failed." * (len(error.rows) > 1)
                error.args = (inputs.outlier + count,)
            raise

    def _answer(self, question: Question, simulate: bool) -> Any:
        result = self._labelled(question.inputs, simulate)
        self._stats = result.stats
        return question.read(result.outputs)
