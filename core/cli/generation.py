"""What `run`, `query` and `demo generate` share: the options of a reply, and its streaming."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Annotated

import typer
from obliq.cli.terminal import format_stats, say
from obliq.errors import InputError
from obliq.formatting import printable
from obliq.runtime.asking import Asking
from obliq.runtime.generation import DEFAULT_NEW_TOKENS, Reply

MaxNewTokens = Annotated[
    int | None,
    typer.Option(
        min=1, help=f"The most tokens of a generated reply. Default: {DEFAULT_NEW_TOKENS}."
    ),
]
Temperature = Annotated[
    float | None, typer.Option(help="Draw each token at this temperature. Default: take the best.")
]
Seed = Annotated[int | None, typer.Option(min=0, help="Makes those draws repeat.")]
Chat = Annotated[
    bool, typer.Option("--chat", help="Put the text into the model's chat template, as a user's.")
]
AllSteps = Annotated[
    bool, typer.Option("--all-steps", help="Go on after the end token, to hide a reply's length.")
]


@dataclass(frozen=True)
class ReplyOptions:
    max_new_tokens: int | None
    temperature: float | None
    seed: int | None
    chat: bool
    all_steps: bool

    @property
    def steps(self) -> int:
        return self.max_new_tokens or DEFAULT_NEW_TOKENS

    def require_none(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not None and value is not False:
                raise InputError(
                    f"--{field.name.replace('_', '-')} is for a model that was converted with "
                    "--task text-generation, and this one was not. Leave it out."
                )

    def reply(self, party: Asking, text: str, *, simulate: bool, streams: bool) -> Reply:
        """With `streams`, each piece goes to standard output as it comes."""
        pieces = []

        def show(piece: str) -> None:
            pieces.append(piece)
            print(_for_a_terminal(piece), end="", flush=True)

        try:
            reply = party.generate(
                [{"role": "user", "content": text}] if self.chat else text,
                self.steps,
                self.temperature or 0,
                self.seed,
                show if streams else None,
                all_steps=self.all_steps,
                simulate=simulate,
            )
        finally:
            if pieces:
                print(flush=True)
        if streams and reply.stats:
            say(f"{len(reply.tokens)} tokens\n{format_stats(reply.stats)}")
        return reply


def _for_a_terminal(text: str) -> str:
    """The server chooses a reply's characters, so only line breaks and tabs may act."""
    return "".join(x if x in "\n\t" else printable(x) for x in text)
