"""Scores texts, or pairs of texts."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from obliq.errors import InputError, RangeError
from obliq.plan.encoding import Arrays
from obliq.plan.table import Column, Table, Tensor, View
from obliq.runtime.answers import ranked_labels
from obliq.runtime.bundle.public import PublicPart
from obliq.runtime.questions import pose, why_no_predictions
from obliq.runtime.scoring.columns import named_columns
from obliq.runtime.scoring.method import Ask, Method
from obliq.runtime.tables.calls import require_few_columns
from obliq.runtime.tables.cells import Faults, is_nan
from obliq.runtime.tables.rows import Rows, plain_name, rows_of
from obliq.runtime.task import answering_outputs
from obliq.runtime.text import Tokens, bucket_of

_COLUMNS = ("text", "text_pair")


class TextMethod(Method):
    # A text model's plans take one text.
    chunk_size = 1

    def __init__(self, public: PublicPart) -> None:
        if reason := why_no_predictions(public):
            raise InputError(reason)
        assert public.task and public.vocabulary
        self._public, self._task, self._vocabulary = public, public.task, public.vocabulary
        self.needs_pairs = public.task == "question-answering"
        self.takes_pairs = self.needs_pairs or (
            public.task == "text-classification" and public.vocabulary.takes_pairs
        )
        plan = public.plans[0]
        name = answering_outputs(public.task, plan)[0]
        shape = next(spec.shape for spec in plan.outputs if spec.name == name)
        # The length of an embedding, or the number of logits. Under `labels_only` there are none.
        self._width = shape[-1] if len(shape) > 1 else 0
        require_few_columns(self._width, "output")

    def table(self, header: Sequence[object] = ()) -> Table:
        """Describe the columns to read from a table that has this header."""
        has_pairs = self.needs_pairs or _COLUMNS[1] in map(plain_name, header)
        if has_pairs and not self.takes_pairs:
            raise InputError("This model takes one text, and no pair. Remove the column text_pair.")
        own = tuple(range(1 + has_pairs))
        # A category that is a string marks a column as text.
        columns = tuple(Column(position, ("",)) for position in own)
        views = (View("texts", "values", own),)
        return Table((Tensor("texts", len(own)),), columns, views, _COLUMNS[: len(own)])

    def blank(self, count: int) -> Arrays:
        texts = np.full(count, "", object)
        match self._task:
            case "embedding":
                zeros = np.zeros((count, self._width), np.float32)
                return named_columns(None, {"prediction": zeros})
            case "question-answering":
                ends = {name: np.zeros(count, np.int64) for name in ("start", "end")}
                return {"prediction": texts, "score": np.zeros(count), **ends}
            case "text-classification" if self._width == 1:
                return {"prediction": np.zeros(count)}
            case "text-classification" if self._width:
                ties = ranked_labels(np.zeros(self._width), self._vocabulary.labels, "regression")
                return {"prediction": texts} | {_title(x): np.zeros(count) for x in ties}
        return {"prediction": texts}

    def rows(self, batch: Mapping[str, Any]) -> Rows:
        return rows_of(self.table(list(batch)), batch)

    def score(self, rows: Rows, faults: Faults, ask: Ask) -> Arrays:
        columns = self.blank(rows.count)
        for row in range(rows.count):
            text, pair = (_text(rows.cells[i][row]) if i in rows.cells else None for i in (0, 1))
            question = None
            try:
                if text is None:
                    raise InputError("The text is empty. Give one.")
                question = pose(self._public, text, pair)
            except InputError as error:
                faults.setdefault(row, f"{rows.place(row)}: {error}")
            try:
                outputs = ask(question.inputs if question else self._filler(text))
            except RangeError as error:
                faults.setdefault(row, f"{rows.place(row)}: {error}")
                continue
            for name, cell in self._cells(question.read(outputs)).items() if question else ():
                columns[name][row] = cell
        return columns

    def _cells(self, answer: Any) -> dict[str, Any]:
        match self._task:
            case "embedding":
                columns = named_columns(None, {"prediction": answer[None]})
                return {name: column[0] for name, column in columns.items()}
            case "question-answering":
                return {"prediction": answer.pop("answer"), **answer}
            case "token-classification":
                return {"prediction": json.dumps(answer, ensure_ascii=False)}
        if self._width == 1:
            return {"prediction": answer[0]["score"]}
        scores = {_title(x): x["score"] for x in answer if self._width}
        return {"prediction": answer[0]["label"], **scores}

    def _filler(self, text: object) -> Arrays:
        """Padding alone. No text takes the smallest bucket, and a refused one the largest."""
        plan = (min if text is None else max)(self._public.plans, key=bucket_of)
        arrays = self._vocabulary.pad(Tokens([self._vocabulary.pad_id], [0]), bucket_of(plan))
        return {spec.name: arrays[spec.name] for spec in plan.inputs}


def _title(ranked: Mapping[str, Any]) -> str:
    return f"score_{ranked['label']}"


def _text(cell: Any) -> Any:
    """None for a cell that holds nothing."""
    is_empty = cell is None or is_nan(cell) or (isinstance(cell, str) and not cell.strip())
    return None if is_empty else cell
