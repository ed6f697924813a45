"""The operator's commands to a gate, such as ack and mute. The page and the command line both run these."""

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta

from cells.alerts.gate.cell import Ack, Gate, Ignore, Mattered, Mute, Tell
from cells.alerts.gate.council_scores import CauseRating
from cells.text import short_line, span
from cells.watch.formatting import matching
from cells.watch.gate_records import path_in, read_incidents
from colony import ColonyError, Ledger, Remote, seconds
from colony.page import Command
from colony.words import counted

IncidentNumber = Annotated[int, Meta(ge=1, le=2**62)]
_EXAMPLES = 5


class GateCommand(Command, frozen=True, kw_only=True):
    gate: str | None = None
    """Needed only in a colony with several gates."""

    def _command_line(self, verb: str, argument: object, *options: str) -> list[str]:
        given = [*filter(None, options), *([f"--gate={self.gate}"] if self.gate else ())]
        if str(argument).startswith("-"):
            return [verb, *given, "--", str(argument)]
        return [verb, str(argument), *given]

    async def _send(self, colony: Remote, ledger: Ledger, handler: Any, message: Any) -> str:
        """Send the message and return the gate's path. Raises `ColonyError` if the gate refuses it."""
        gate = path_in(await ledger.graph(), "gate", self.gate)
        if refusal := await colony.ask(gate, handler, message):
            raise ColonyError(refusal)
        return gate


class Acknowledge(GateCommand, frozen=True):
    number: IncidentNumber
    cause: CauseRating | None = None

    def words(self) -> Sequence[str]:
        return self._command_line("ack", self.number, f"--cause={self.cause}" if self.cause else "")

    async def run(self, colony: Remote, ledger: Ledger) -> str:
        await self._send(colony, ledger, Gate.ack, Ack(self.number, self.cause))
        rated = f" Its cause is on record as {self.cause}." * bool(self.cause)
        return f"Incident {self.number} is acknowledged.{rated}"


class SayItMattered(GateCommand, frozen=True):
    number: IncidentNumber
    off: bool = False

    def words(self) -> Sequence[str]:
        return self._command_line("mattered", self.number, "--off" * self.off)

    async def run(self, colony: Remote, ledger: Ledger) -> str:
        await self._send(colony, ledger, Gate.mattered, Mattered(self.number, self.off))
        if self.off:
            return f"The council no longer learns from incident {self.number}."
        return f"You will get a warning when a line like that of incident {self.number} comes."


class SendFullText(GateCommand, frozen=True):
    number: IncidentNumber

    def words(self) -> Sequence[str]:
        return self._command_line("show", self.number, "--send")

    async def run(self, colony: Remote, ledger: Ledger) -> str:
        await self._send(colony, ledger, Gate.tell, Tell(self.number))
        return "It is queued for the sinks; `colony status` lists what they cannot deliver."


class MuteAlerts(GateCommand, frozen=True):
    pattern: str
    duration: str = "1d"
    off: bool = False

    def words(self) -> Sequence[str]:
        return self._command_line("mute", self.pattern, "--off" if self.off else f"--for={self.duration}")

    def length(self) -> float:
        try:
            return 0.0 if self.off else seconds(self.duration)
        except ValueError as error:
            raise ColonyError(str(error)) from None

    async def run(self, colony: Remote, ledger: Ledger) -> str:
        length, name = self.length(), short_line(self.pattern)
        gate = await self._send(colony, ledger, Gate.mute, Mute(self.pattern, length))
        if not length:
            return f"{name} is no longer muted."
        return f"{name} is muted for {span(length)}. {await _what_matches(ledger, gate, self.pattern)}"


class IgnoreAlerts(GateCommand, frozen=True):
    pattern: str
    off: bool = False

    def words(self) -> Sequence[str]:
        return self._command_line("ignore", self.pattern, "--off" * self.off)

    async def run(self, colony: Remote, ledger: Ledger) -> str:
        name = short_line(self.pattern)
        gate = await self._send(colony, ledger, Gate.ignore, Ignore(self.pattern, self.off))
        if self.off:
            return f"{name} is no longer ignored."
        return f"{name} is ignored until you undo it. {await _what_matches(ledger, gate, self.pattern)}"


async def _what_matches(ledger: Ledger, gate: str, pattern: str) -> str:
    """List the incidents that match, so that a pattern that is too wide or misspelt is noticed at once."""
    found = matching(await read_incidents(ledger, gate), pattern)
    if not found:
        return "No incident so far matches it; `colony status --all` lists them."
    most_severe = sorted(found, key=lambda x: (x.severity == "critical", x.last), reverse=True)[:_EXAMPLES]
    rows = "".join(
        f"\n  {x.number:>5}  {x.flag.severity}: {short_line(x.flag.summary, 160)}" for x in most_severe
    )
    return (
        f"It matches {counted(len(found), 'incident')} so far{', such as' * (len(found) > _EXAMPLES)}:{rows}"
    )
