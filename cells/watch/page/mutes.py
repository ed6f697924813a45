"""The panel of what is muted or ignored, with the buttons to undo each."""

from cells.alerts.gate.mute_patterns import Ignored
from cells.alerts.gate.store import IGNORED
from cells.watch.gate_commands import IgnoreAlerts, MuteAlerts
from cells.watch.gate_records import read_mutes
from cells.watch.page.gates import address_of, gate_if_several
from colony.page import Badge, Button, Entry, Listing, Panel, Record, Time
from colony.words import counted

_MAX_IGNORED = 20


async def _read(record: Record) -> Listing:
    mutes, ignored = list[Entry](), list[tuple[Ignored, str | None]]()
    for path in record.paths_of("gate"):
        gate, expiries = gate_if_several(record, path), await read_mutes(record.ledger, path)
        mutes += [_muted(pattern, until, gate) for pattern, until in expiries.items() if until > record.now]
        ignored += [(rule, gate) for rule in await record.ledger.scan(path, IGNORED)]
    ignored.sort(key=lambda x: x[0].since, reverse=True)
    shown = ignored if record.everything else ignored[:_MAX_IGNORED]
    entries = [*mutes, *(_ignored(rule, gate) for rule, gate in shown)]
    if len(shown) == len(ignored):
        return Listing(entries)
    note = f"These are the latest {len(shown)} of {len(ignored):,} patterns that are ignored."
    return Listing(entries, note, command="colony status --all")


def _muted(pattern: str, until: float, gate: str | None) -> Entry:
    is_a_number = pattern.isdecimal()
    return Entry(
        f"muted-{gate}-{pattern}",
        Badge("Muted", "warn"),
        f"incident {pattern}" if is_a_number else pattern,
        (Time(until, "until"), "critical alerts too", gate or ""),
        link=address_of(int(pattern), gate) if is_a_number else None,
        buttons=[Button("Unmute", MuteAlerts(pattern, off=True, gate=gate))],
    )


def _ignored(rule: Ignored, gate: str | None) -> Entry:
    matched = f"{counted(rule.flags, 'flag')} so far", f"last: {rule.last}" * bool(rule.last)
    return Entry(
        f"ignored-{gate}-{rule.pattern}",
        Badge("Ignored"),
        rule.pattern if rule.key is None else f"incident {rule.pattern}",
        (Time(rule.since, "since"), *matched, gate or ""),
        link=None if rule.key is None else {"find": "incidents", "key": rule.key},
        buttons=[Button("Stop ignoring", IgnoreAlerts(rule.pattern, off=True, gate=gate))],
    )


panel = Panel("Muted and ignored", "gate", _read, "")
