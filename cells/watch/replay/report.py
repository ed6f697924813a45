"""A replay's output: each event as it happens and then a summary, or JSON."""

from collections import Counter
from collections.abc import Iterator
from datetime import tzinfo
from typing import Any, get_args

import msgspec
import typer

from cells.alerts.gate.formatting import finding_lines, investigation_lines, standing, where
from cells.alerts.gate.incidents import Incident
from cells.alerts.messages import Explained, Finding, Flag, Outcome, weight
from cells.alerts.redaction import redact
from cells.alerts.sinks.base import headline
from cells.text import moment, short_line
from cells.watch.council.cell import CouncilLoaded
from cells.watch.replay.player import ReplayedAlert, ReplayEnded, ReplayEvent
from colony.words import counted, show_size

_ROWS = 15
_COLOURS = {"critical": "red", "warning": "yellow", "recovered": "green"}


class ReplayReport:
    def __init__(self, zone: tzinfo | None, *, narrate: bool, votes: bool) -> None:
        self._zone, self._narrate, self._votes = zone, narrate, votes
        self._flags = 0
        self._outcomes = Counter[str]()
        self._tokens, self._seconds = 0, 0.0
        self._explained: set[str] = set()
        self._deliveries: list[ReplayedAlert] = []
        self._loaded = CouncilLoaded()
        self._end = ReplayEnded(0, 0, 0, [], [])

    def note(self, event: ReplayEvent) -> None:
        match event:
            case CouncilLoaded():
                self._loaded = event
                if event.failure:
                    typer.echo(f"a seat cannot vote: {short_line(event.failure)}", err=True)
            case Flag():
                self._flags += 1
            case Finding():
                self._outcomes[event.outcome] += 0 if event.own or event.reopened else event.flags
                self._tokens, self._seconds = self._tokens + event.tokens, self._seconds + event.seconds
            case Explained():
                self._tokens, self._seconds = self._tokens + event.tokens, self._seconds + event.seconds
            case ReplayedAlert():
                self._deliveries.append(event)
                self._explained.update(event.alert.keys if "Timeline:" in event.alert.text else ())
            case ReplayEnded():
                self._end = event
                for caveat in event.caveats:
                    typer.echo(short_line(caveat), err=True)
        for line in self._describe(event) if self._narrate else ():
            typer.echo(line)

    def _describe(self, event: ReplayEvent) -> Iterator[str]:
        match event:
            case CouncilLoaded(footprints, skills):
                for each in footprints:
                    yield (
                        f"KV cache, as llama.cpp allocated it: {each.kv_bytes_per_slot:,} bytes per slot "
                        f"({show_size(each.kv_bytes_per_slot, 1)}), {each.slots} slots of "
                        f"{each.tokens_per_slot:,} tokens"
                    )
                for name, skill in skills.items():
                    exam, _, model = name.partition(" ")
                    yield f"On {exam}, {short_line(model)} {skill}"
                yield from [""] * bool(footprints or skills)
            case Flag():
                stamp, kind = moment(event.at, self._zone), event.kind.replace("_", " ")
                yield f"{stamp}  flag, line {event.line}, {kind}: {short_line(event.summary, 140)}"
            case Finding():
                yield from (f"{'':18}{line}" for line in self._finding(event))
            case ReplayedAlert(alert):
                colour = _COLOURS.get(alert.severity, "cyan")
                yield typer.style(f"\n{moment(alert.at, self._zone)}  {headline(alert)}", colour, bold=True)
                yield from (f"    {line}" for line in alert.text.split("\n"))
                yield ""
            case ReplayEnded():
                yield from self._summary()

    def _finding(self, finding: Finding) -> Iterator[str]:
        head, *votes = finding_lines(finding)
        if finding.own:
            yield f"{finding.reason.capitalize()}: {short_line(finding.flag.summary)}"
        elif votes or finding.reopened:
            yield from (f"{head}, on line {finding.flag.line}", *(votes if self._votes else ()))
        # A warning's alert includes the investigation. A critical alert is sent before it is ready.
        is_critical = finding.flag.severity == "critical" and finding.flag.floor == "alert"
        if (found := finding.investigation) and is_critical and finding.flag.key not in self._explained:
            self._explained.add(finding.flag.key)
            yield from investigation_lines(found, self._zone)

    def _summary(self) -> Iterator[str]:
        end, outcomes = self._end, self._outcomes
        times = f", {moment(end.first, self._zone)} to {moment(end.last, self._zone)}" * (not end.caveats)
        yield typer.style(f"\n{counted(end.lines, 'line')}{times}", bold=True)
        yield f"Sentinel  {counted(self._flags, 'flag')} in {counted(len(end.incidents), 'incident')}"
        verdicts = ", ".join(f"{outcomes[each]} {each.replace('_', ' ')}" for each in get_args(Outcome))
        cost = f"{self._tokens:,} tokens, {self._seconds:.0f} s" if self._loaded.skills else "no model"
        yield f"Council   {verdicts} ({cost})"
        sent = Counter(each.alert.severity for each in self._deliveries)
        kinds = ", ".join(f"{count} {severity}" for severity, count in sent.most_common())
        yield f"Gate      would have sent {kinds or 'nothing'}"
        yield from _table("Worth a look", [x for x in end.incidents if _is_trouble(x)], end.last)
        unsettled = [x for x in end.incidents if not _is_trouble(x) and x.flags > x.cleared]
        yield from _table("Not settled", unsettled, end.last)

        if repeated := sorted((x for x in end.errors if x.total > 2), key=lambda x: -x.total)[:_ROWS]:
            yield typer.style("\nErrors that keep coming, whatever the verdict", bold=True)
        for each in repeated:
            days = f"{moment(each.born, self._zone)[5:10]} to {moment(each.last, self._zone)[5:10]}"
            text = redact(f"{each.program}{': ' * bool(each.program)}{each.text}")
            yield f"  {each.total:>7,} times, {days}: {short_line(text, 120)}"

    def as_json(self) -> dict[str, Any]:
        return {
            "lines": self._end.lines,
            "flags": self._flags,
            "councils": {each: self._outcomes[each] for each in get_args(Outcome)},
            "deliveries": [
                {"line": x.line, "source": x.source}
                | {
                    key: getattr(x.alert, key)
                    for key in ("severity", "teaser", "brief", "text", "at", "number")
                }
                for x in self._deliveries
            ],
            "waiting_for_digest": [x.flag.summary for x in self._end.incidents if x.needs_digest or x.news],
            "investigations": [
                {"incident": x.number, "summary": x.flag.summary, "line": x.finding.flag.line}
                | msgspec.to_builtins(x.finding.investigation)
                for x in self._end.incidents
                if x.finding and x.finding.investigation and x.finding.investigation.cause
            ],
            "exams": {name: str(skill) for name, skill in self._loaded.skills.items()},
            "kv_bytes_per_slot": [each.kv_bytes_per_slot for each in self._loaded.footprints],
            "model_error": self._loaded.failure,
            "notes": self._end.caveats,
        }


def _is_trouble(incident: Incident) -> bool:
    return incident.flag.floor != "none" or any(fact.alerts for fact in incident.facts)


def _table(title: str, incidents: list[Incident], now: float) -> Iterator[str]:
    if incidents:
        yield typer.style(f"\n{title}", bold=True)
    for each in sorted(incidents, key=lambda x: (weight(x.flag), x.flags), reverse=True)[:_ROWS]:
        place = where(each.flag).rpartition("/")[2]
        state = f"{standing(each, now)}, {counted(each.flags, 'flag')}"
        yield f"  {place}  {state}: {short_line(each.flag.summary, 140)}"
    if len(incidents) > _ROWS:
        yield f"  and {len(incidents) - _ROWS:,} more; `colony scan` lists every flag"
