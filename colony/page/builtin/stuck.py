"""Cells that cannot handle their mail, and the buttons to retry or give up on a message."""

from collections.abc import Iterator, Sequence

from colony.admin import ColonyHealth
from colony.ledger.queries import Ledger
from colony.ledger.views import HeldMessage, format_address
from colony.page.builtin.formatting import cell_link
from colony.page.commands import Command
from colony.page.extension import Extension, Panel
from colony.page.record import Record
from colony.page.values import Badge, Button, Entry, Listing, Time, Value
from colony.remote import Remote
from colony.words import counted

_MAX_READ = 1000
_MAX_SHOWN = 20


class RetryNow(Command, frozen=True):
    message: int

    def words(self) -> Sequence[str]:
        return "stuck", "--retry", str(self.message)

    async def run(self, colony: Remote, ledger: Ledger) -> str:
        await colony.retry(self.message)
        return f"Message {self.message} is next in line."


class GiveUpOnMessage(Command, frozen=True):
    message: int

    def words(self) -> Sequence[str]:
        return "stuck", "--give-up", str(self.message)

    async def run(self, colony: Remote, ledger: Ledger) -> str:
        await colony.give_up(self.message)
        return f"Message {self.message} is now a dead letter."


def held_buttons(message: int) -> list[Button]:
    return [
        Button("Try now", RetryNow(message)),
        Button(
            "Give up",
            GiveUpOnMessage(message),
            f"Make message {message} a dead letter, so that later mail can be handled?",
        ),
    ]


def held_entry(held: HeldMessage) -> Entry:
    note: list[Value] = [
        held.cause,
        counted(held.attempts, "failed attempt"),
        f"{counted(held.waiting, 'message')} waiting",
        *([Time(held.next_attempt, "next attempt")] if held.next_attempt else ()),
    ]
    return Entry(
        str(held.id),
        Badge("stuck", "bad") if held.stuck_since else Badge("retrying", "warn"),
        f"{format_address(held.path, held.key)}: {held.type}",
        note,
        held.stuck_since,
        link=cell_link(held.path, held.key).query,
        buttons=held_buttons(held.id),
        needs_operator=bool(held.stuck_since),
    )


def _not_running(health: ColonyHealth) -> Iterator[Entry]:
    if health.disk_full:
        title = "The colony is paused, and will resume when there is free space"
        yield Entry("disk", Badge("disk full", "bad"), title, needs_operator=True)
    for x in health.troubled:
        link = cell_link(x.path).query
        if x.state == "dormant":
            yield Entry(x.path, Badge("dormant", "bad"), x.trouble, link=link, needs_operator=True)
        elif x.state == "resting":
            yield Entry(x.path, Badge("resting", "warn"), x.trouble, link=link)


async def _in_trouble(record: Record) -> Listing:
    held = await record.ledger.held(limit=_MAX_READ)
    entries = [*(_not_running(record.health) if record.health else ()), *map(held_entry, held)]
    entries.sort(key=lambda x: not x.needs_operator)
    shown = entries if record.everything else entries[:_MAX_SHOWN]
    if len(shown) == len(entries) and len(held) < _MAX_READ:
        return Listing(shown)
    more = f"These are {len(shown):,} of {len(entries):,}{' or more' * (len(held) == _MAX_READ)}."
    return Listing(shown, more, command="colony stuck")


extension = Extension(
    panels=[Panel("Cells in trouble", None, _in_trouble, "")], commands=[RetryNow, GiveUpOnMessage]
)
