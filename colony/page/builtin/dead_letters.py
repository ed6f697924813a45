"""Dead letters: the latest, and the buttons to retry or drop them."""

from collections.abc import Sequence
from typing import Any, Literal

from colony.errors import ColonyError, without_traceback
from colony.ledger.queries import Ledger
from colony.ledger.views import DeadLetter
from colony.page.builtin.formatting import as_json, cell_link, from_and_to, trace_link
from colony.page.commands import Command
from colony.page.extension import Extension, Panel
from colony.page.record import Record
from colony.page.values import Badge, Block, Button, Entry, Link, Listing, Value, Verbatim
from colony.remote import Remote
from colony.words import counted

_MAX_SHOWN = 5
_MAX_SHOWN_WITH_ALL = 10_000


class _DeadLetterCommand(Command, frozen=True):
    which: int | Literal["all"]
    cell: str | None = None
    code: str | None = None
    type: str | None = None

    def filters(self) -> dict[str, Any]:
        return {"cell": self.cell, "code": self.code, "type": self.type}

    def command_words(self, verb: str) -> list[str]:
        given = (f"--{name}={value}" for name, value in self.filters().items() if value is not None)
        return ["dead-letters", verb, str(self.which), *given]


class RetryDeadLetters(_DeadLetterCommand, frozen=True):
    def words(self) -> Sequence[str]:
        return self.command_words("--retry")

    async def run(self, colony: Remote, ledger: Ledger) -> str:
        done = await colony.retry(self.which, **self.filters())
        message = f"Retried {counted(done.count, 'dead letter')}."
        if done.left:
            raise ColonyError(
                f"{message} {done.left:,} still could not be delivered, such as {done.causes[0]}"
            )
        return message


class DropDeadLetters(_DeadLetterCommand, frozen=True):
    def words(self) -> Sequence[str]:
        return self.command_words("--drop")

    async def run(self, colony: Remote, ledger: Ledger) -> str:
        return f"Dropped {counted(await colony.drop(self.which, **self.filters()), 'dead letter')}."


def dead_letter_buttons(number: int) -> list[Button]:
    return [
        Button("Retry", RetryDeadLetters(number)),
        Button("Drop", DropDeadLetters(number), f"Permanently delete dead letter {number}?"),
    ]


def dead_letter_entry(dead: DeadLetter) -> Entry:
    envelope = dead.envelope
    facts: list[Sequence[Value]] = [
        ("Trace", trace_link(envelope.trace)),
        *([("Cell", cell_link(envelope.target, envelope.key))] if envelope.target else ()),
        ("Cause", Verbatim(dead.detail, whole=True)),
        ("Body", as_json(dead.body)),
    ]
    return Entry(
        str(dead.id),
        Badge(dead.code, "warn"),
        f"{envelope.hop['route']}: {from_and_to(envelope)}",
        (f"#{dead.id}", without_traceback(dead.detail)),
        dead.at,
        [Block("", (), facts)],
        link={"trace": envelope.trace, "hop": dead.id},
        buttons=dead_letter_buttons(dead.id),
        needs_operator=True,
    )


async def _latest(record: Record) -> Listing:
    latest = await record.ledger.dead_letters(limit=_MAX_SHOWN_WITH_ALL if record.everything else _MAX_SHOWN)
    entries, totals = [dead_letter_entry(x) for x in reversed(latest)], await record.ledger.totals()
    lost = f"The quota has deleted {totals.dead_letters_lost:,}." * bool(totals.dead_letters_lost)
    if totals.dead_letters <= len(entries):
        return Listing(entries, lost)
    note = f"These are the latest {len(entries):,} of {totals.dead_letters:,}. {lost}".strip()
    return Listing(entries, note, Link("All dead letters", {"find": "dead_letters"}), "colony dead-letters")


extension = Extension(
    panels=[Panel("Dead letters", None, _latest, "")], commands=[RetryDeadLetters, DropDeadLetters]
)
