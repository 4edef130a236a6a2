"""`obliq.Scorer`: one session that scores batch after batch, and outlives its connections."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from obliq.errors import InputError, PeerError
from obliq.plan.encoding import Arrays
from obliq.runtime.client.session import Session, connect
from obliq.runtime.scoring.method import ERROR, Method
from obliq.runtime.scoring.table_method import TableMethod
from obliq.runtime.scoring.text_method import TextMethod
from obliq.runtime.tables.cells import Faults
from obliq.runtime.tables.rows import Rows

_Value = TypeVar("_Value")
# The seconds before each further try. Together they outlast a server's restart.
_PAUSES = (0.1, 0.5, 1, 2, 4, 8, 15)


@dataclass(frozen=True)
class Scored:
    # In a row that failed, their values mean nothing.
    columns: Arrays
    errors: list[str]


class Scorer:
    """Scores batches of rows or texts against a server, as an actor of Ray Data's `map_batches`.

    It connects on its first batch. After a lost connection it tries new sessions for about 30
    seconds, and then raises `PeerError`. One thread at a time may call it.

    Args:
        address: The server's `HOST:PORT`.
        model_id: Refuse any other model. By default the first one that answers is kept to.
        **options: Those of `obliq.connect`.
    """

    def __init__(self, address: str, *, model_id: str | None = None, **options: Any) -> None:
        self._address, self._options, self._model_id = address, options, model_id
        self._session: Session | None = None
        self._known_method: Method | None = None
        self._closed = threading.Event()

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        """Return a batch's columns, and with them `prediction`, any scores and `error`.

        The batch is a dict of columns or a DataFrame. A text model reads `text`, and `text_pair`
        if it is there. A row that fails has its cause in `error`, and NaN or None as its answer.
        """
        given = {name: batch[name] for name in batch}
        method = self._method()
        blank = method.blank(1)
        if taken := [name for name in (*blank, ERROR) if name in given]:
            raise InputError(f"The answers need the column name {taken[0]!r}. Rename yours.")
        if not any(map(len, given.values())):
            scored = Scored({name: column[:0] for name, column in blank.items()}, [])
        else:
            scored = self._score(replace(method.rows(given), place=lambda row: "This row"), {})
        errors = np.array(scored.errors, object)
        answers = {
            name: np.where(errors == "", x, np.nan)
            if x.dtype.kind == "f"
            else np.where(errors == "", x.astype(object), np.array(None))
            for name, x in scored.columns.items()
        }
        return {name: np.asarray(x) for name, x in given.items()} | answers | {ERROR: errors}

    def close(self) -> None:
        """End the session. Another thread's call is cut off."""
        self._closed.set()
        self._disconnect()

    def _score(self, rows: Rows, faults: Faults) -> Scored:
        faults = dict(faults)
        columns = self._method().score(rows, faults, self._ask)
        return Scored(columns, [faults.get(row, "") for row in range(rows.count)])

    def _method(self) -> Method:
        if self._known_method is None:
            self._known_method = self._with_session(method_of)
        return self._known_method

    def _ask(self, inputs: Arrays) -> Arrays:
        return self._with_session(lambda session: session._labelled(inputs, False).outputs)

    def _with_session(self, work: Callable[[Session], _Value]) -> _Value:
        pauses = iter(_PAUSES)
        while True:
            try:
                session = self._connected()
                try:
                    return work(session)
                finally:
                    # A session may have connected again by itself, and to another model.
                    self._require_same_model(session)
            except PeerError:
                self._disconnect()
                if (pause := next(pauses, None)) is None or self._closed.wait(pause):
                    raise

    def _connected(self) -> Session:
        if self._session is None and not self._closed.is_set():
            self._session = connect(self._address, **self._options)
        session = self._session
        if session is None or self._closed.is_set():
            self._disconnect()
            raise PeerError("This Scorer is closed. Make a new one.")
        self._require_same_model(session)
        return session

    def _require_same_model(self, session: Session) -> None:
        self._model_id = self._model_id or session.model_id
        if session.model_id != self._model_id:
            raise PeerError(
                f"The server at {self._address} now has the model {session.model_id}, and these "
                f"rows are scored with {self._model_id}. Serve that one again, or start anew."
            )

    def _disconnect(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()


def method_of(session: Session) -> TableMethod | TextMethod:
    public = session._public
    return TextMethod(public) if public.vocabulary else TableMethod(public)
