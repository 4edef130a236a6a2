"""The client of `obliq psi`: it asks a served set, and prints the answer."""

from __future__ import annotations

import csv
import io
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import compress

from obliq.cli.terminal import format_stats, print_json, say, step
from obliq.compiler.sets import answers
from obliq.compiler.sets.plans import COUNT, FOUND, MAX_STRINGS_FOR_ROWS, ROWS
from obliq.errors import InputError, PeerError
from obliq.hashing import digests
from obliq.plan import Plan
from obliq.runtime.client.session import Session
from obliq.runtime.stats import Stats


@dataclass(frozen=True)
class Answer:
    asked: int
    count: int
    stats: Stats
    # None where only the count was asked for.
    matches: list[str] | None = None
    # Of the key and the other columns, and a row for each match, if the set has labels.
    names: tuple[str, ...] = ()
    rows: list[dict[str, str]] = field(default_factory=list)


def ask_set(
    connect: Callable[[], Session], address: str, items: Mapping[str, str], *, count: bool
) -> Answer:
    """`items` are those of `read_set`.

    They are hashed before the session, and the answer is read after it. Else the server could time
    how many lines there are, and how many match.
    """
    hashes = digests(items)
    with step("Querying") as progress, connect() as session:
        session.progress = progress
        plan = _plan_for(session, address, len(items), count=count)
        result = session.run(answers.padded(plan, hashes))
    assert result.stats is not None
    if count:
        return Answer(len(items), int(result.outputs[COUNT].item()), result.stats)
    found = answers.by_string(result.outputs, FOUND, len(items))
    matches, names, rows = list(compress(items.values(), found)), answers.names_in([plan]), []
    if names:
        rows = answers.texts_of(answers.by_string(result.outputs, ROWS, len(items))[found], names)
    return Answer(len(items), len(matches), result.stats, matches, names, rows)


def _plan_for(session: Session, address: str, lines: int, *, count: bool) -> Plan:
    if not all(map(answers.is_of_a_set, session.plans)):
        raise PeerError(
            f"The server at {address} serves a model, not a set. Use `obliq query`, or the "
            "address of `obliq psi serve`."
        )
    if not (plans := [plan for plan in session.plans if answers.counts(plan) == count]):
        mode, cure = ("no count", "Drop") if count else ("only the count of matches", "Add")
        raise PeerError(f"The server at {address} gives {mode}. {cure} --count.")
    plan = answers.plan_for(plans, lines)
    limit = answers.strings_of(plan) if count else MAX_STRINGS_FOR_ROWS
    if lines > limit and (count or answers.names_in([plan])):
        raise InputError(
            f"The file has {lines:,} distinct lines, and the limit for "
            f"{'a count' if count else 'a set with labels'} is {limit:,}. Split it."
        )
    return plan


def print_answer(answer: Answer, *, json: bool) -> None:
    rows = dict(zip(answer.matches or (), answer.rows, strict=False))
    if json:
        found = {"count": answer.count} if answer.matches is None else {"matches": answer.matches}
        labels = {"rows": rows} if answer.names else {}
        print_json({**found, **labels, "stats": answer.stats.to_dict()})
        return
    text = io.StringIO(newline="")
    if answer.names:
        csv.writer(text).writerows([answer.names, *([key, *x.values()] for key, x in rows.items())])
    else:
        lines = [str(answer.count)] if answer.matches is None else answer.matches
        text.writelines(f"{line}\n" for line in lines)
    # Whatever the locale: these lines are data for the next tool.
    sys.stdout.buffer.write(text.getvalue().encode())
    sys.stdout.flush()
    say(f"{answer.count:,} of {answer.asked:,} lines match.\n{format_stats(answer.stats)}")
