"""Decoding each stored value with the new classes, and recording the failures. No I/O."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from colony.cellspec import CellSpec
from colony.ledger.large_bodies import decode_stored_message
from colony.ledger.records import Address, DeadLetterCode, StepKind, StepRecord, StepStatus, StoredMessage
from colony.messages import ForgetKey, Message, Migration, Started, Tune
from colony.tables import Key, Table, check_key_kept
from colony.upgrades.findings import FindingKind, UpgradeFinding, UpgradeFindings, field_and_cause
from colony.values import codec_of
from colony.values.keep_unknown_fields import first_unknown
from colony.values.state_migrations import migrated, migrations_of

_RUNTIME_MESSAGES = {x.__name__ for x in (ForgetKey, Started, Tune)}
_WERE_UNREADABLE = DeadLetterCode.UNDECODABLE, DeadLetterCode.NO_HANDLER, DeadLetterCode.MISSING_KEY

Cause = tuple[str, str]
"""A field, and what is wrong with it."""


@dataclass(frozen=True)
class NewCell:
    """A stored cell, as the new code declares it."""

    path: str
    type: str
    spec: CellSpec
    tables: Mapping[str, list[Table[Any]]]


class ValueCheck:
    """Values of nodes that are not in `cells` are skipped: those nodes are removed, or already reported."""

    def __init__(self) -> None:
        self.cells: dict[int, NewCell] = {}
        self.unreadable, self.unchecked, self.warnings = (
            UpgradeFindings(),
            UpgradeFindings(),
            UpgradeFindings(),
        )
        self.checked: Counter[str] = Counter()

    def state(self, address: Address, data: bytes) -> None:
        if not (cell := self.cells.get(address[0])) or not (cls := cell.spec.state):
            return
        self.checked["state"] += 1
        _, cause, unknown = _read(cls, migrations_of(cls), data)
        if cause:
            self.unreadable.add(UpgradeFinding(cell.path, "state", cls.__name__, *cause, address[1]))
        elif unknown:
            self.warnings.add(UpgradeFinding(cell.path, "state", cls.__name__, *unknown, address[1]))

    def row(self, address: Address, name: str, key: Key, data: bytes) -> None:
        if not (cell := self.cells.get(address[0])):
            return
        results = [_read_row(table, key, data) for table in cell.tables.get(name, ())]
        causes = [cause for cause, _ in results if cause]
        if not results or 0 < len(causes) < len(results):
            why = (
                "several Tables of this name, and not all can read it" if results else "no Table of this name"
            )
            self.unchecked.add(
                UpgradeFinding(cell.path, "row", name, "", f"{cell.type}'s code has {why}", address[1], key)
            )
            return
        self.checked["row"] += 1
        if causes:
            self.unreadable.add(UpgradeFinding(cell.path, "row", name, *causes[0], address[1], key))
        elif (unknown := results[0][1]) and all(each for _, each in results):
            self.warnings.add(UpgradeFinding(cell.path, "row", name, *unknown, address[1], key))

    def mail(self, address: Address, message: StoredMessage) -> None:
        self._message(self.unreadable, "mail", address, message.route, message.body)

    def timer(self, address: Address, route: str, body: bytes) -> None:
        self._message(self.unreadable, "timer", address, route, body)

    def kept_mail(self, address: Address, message: StoredMessage) -> None:
        self._awaited("kept_mail", address, message.route, message.body)

    def dead_letter(self, address: Address, code: str, message: StoredMessage) -> None:
        into = self.warnings if code in _WERE_UNREADABLE else self.unreadable
        self._message(into, "dead_letter", address, message.route, message.body)

    def step(self, address: Address, step: StepRecord) -> None:
        if not (cell := self.cells.get(address[0])):
            return
        if step.kind == StepKind.ASK:
            self._ask(cell, address[1], step)
        elif step.kind == StepKind.WAIT and step.name != "sleep" and not step.name.startswith("all "):
            self._awaited("wait", address, step.name, step.result)
        elif step.kind == StepKind.STEP:
            why = "a step's arguments and result are known only when its turn runs"
            self.unchecked.add(UpgradeFinding(cell.path, "step", "ctx.step", "", why, address[1]))

    def _message(
        self, into: UpgradeFindings, kind: FindingKind, address: Address, route: str, body: bytes
    ) -> None:
        if not (cell := self.cells.get(address[0])):
            return
        self.checked[kind] += 1
        handler = cell.spec.handler_for(route)
        if cls := cell.spec.awaits.get(route) or (handler and handler.message):
            cause = _decode_error(cls, body)
        else:
            cause = (
                None
                if route in _RUNTIME_MESSAGES
                else ("", f"{cell.type} handles no {route}; {_rename_hint(route)}")
            )
        if cause:
            into.add(UpgradeFinding(cell.path, kind, route, *cause, address[1]))

    def _awaited(self, kind: FindingKind, address: Address, route: str, body: bytes | None) -> None:
        if not (cell := self.cells.get(address[0])):
            return
        self.checked[kind] += 1
        if cls := cell.spec.awaits.get(route):
            cause = None if body is None else _decode_error(cls, body)
        else:
            cause = "", f"{cell.type} awaits no {route}; {_rename_hint(route)}"
        if cause:
            self.unreadable.add(UpgradeFinding(cell.path, kind, route, *cause, address[1]))

    def _ask(self, cell: NewCell, key: str, step: StepRecord) -> None:
        if step.name in _RUNTIME_MESSAGES or (step.callee or 0) <= 0:  # It was refused, or is for the door.
            return
        if (callee := self.cells.get(step.callee or 0)) and step.name in callee.spec.awaits:
            return  # It was refused too, since a wait gives no reply.
        handler = callee and callee.spec.handler_for(step.name)
        if not callee or (handler and handler.message is Message):
            why = "the cell that was asked is gone, has no class here, or takes every type"
            self.unchecked.add(UpgradeFinding(cell.path, "ask", step.name, "", why, key))
            return
        self.checked["ask"] += 1
        if not handler:
            cause: Cause | None = "", f"{callee.path} handles no {step.name}; {_rename_hint(step.name)}"
        else:
            cause = (
                _decode_error(handler.message, decode_stored_message(step.input, None).body)
                if step.input
                else None
            )
            if not cause and step.status == StepStatus.DONE:
                of_reply = _decode_error(handler.reply, step.result or b"")
                cause = of_reply and (of_reply[0], f"in its reply: {of_reply[1]}")
        if cause:
            self.unreadable.add(UpgradeFinding(cell.path, "ask", step.name, *cause, key))


def _rename_hint(route: str) -> str:
    return f"if that was renamed, give its class renamed_from = ({route!r},)"


def _decode_error(cls: Any, data: bytes) -> Cause | None:
    try:
        codec_of(cls).decode(data)
    except Exception as error:  # A `__post_init__` may raise anything.
        return field_and_cause(error)
    return None


def _read(cls: Any, migrations: tuple[Migration, ...], data: bytes) -> tuple[Any, Cause | None, Cause | None]:
    """Return the value, why it cannot be read, and a field that would be left unread."""
    try:
        value = codec_of(cls).decode(current := migrated(data, migrations))
    except Exception as error:  # A `__post_init__` may raise anything.
        return None, field_and_cause(error), None
    if (unknown := first_unknown(value, current)) is None:
        return value, None, None
    return value, None, (unknown, "the class has no such field, so its value is kept but not read")


def _read_row(table: Table[Any], key: Key, data: bytes) -> tuple[Cause | None, Cause | None]:
    row, cause, unknown = _read(table.row, table.migrations, data)
    if not cause:
        try:
            check_key_kept(table, row, key)
        except ValueError as error:
            cause = table.key or "", str(error)
    return cause, unknown
