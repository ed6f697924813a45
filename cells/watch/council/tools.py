"""The council's read-only tools, which look up a flag in the archive and at the gate."""

import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from msgspec import structs

from cells.alerts.gate.cell import Gate
from cells.alerts.gate.council_queries import Recall, RecalledIncidents
from cells.alerts.messages import Flag, Observation, summary_without_host
from cells.council.ballots import ToolOffer
from cells.council.seat_tools import Lookup, LookupFailed
from cells.text import clip, span
from cells.watch.archive.cell import Archive
from cells.watch.archive.messages import Count, Counted, Gather, Gathered, Gauges, NewBefore, Search
from cells.watch.reading.message_shapes import TROUBLE
from colony import Context, Undeliverable
from colony.words import counted

T = TypeVar("T")

_TIMEOUT = 30.0
_MAX_SHOWN = 4
_MAX_HOURS = 168
_WORDS = {"type": "string", "maxLength": 60, "description": "one to three words"}
_HOURS = {"type": "integer", "minimum": 1, "maximum": _MAX_HOURS, "description": "how many hours back"}


class Tools:
    def __init__(
        self, ctx: Context[Any], flag: Flag, archive: str | None, gate: str | None, *, causes: bool = False
    ) -> None:
        """Tunables affect the `causes` of past incidents, so a seat that judges is not shown them."""
        self._ctx, self._flag, self._archive, self._gate = ctx, flag, archive, gate
        self._causes = causes
        self.shown: dict[str, Observation] = {}
        """The observation behind each line of evidence."""

    def show(self, seen: Observation, *, is_suspect: bool = False) -> str:
        gap = self._flag.at - seen.at
        when = "at the same time" if abs(gap) < 1 else f"{span(abs(gap))} {'before' if gap > 0 else 'after'}"
        # The rest of a note gives code's reasons for its ranking, and the seats are to judge for themselves.
        note = seen.note.partition("; ")[0] if seen.line and is_suspect else seen.note
        text = (
            f"{clip(seen.text, 160)} ({'; '.join(filter(None, (when, clip(note, 120) * (note != 'new'))))})"
        )
        self.shown.setdefault(text, seen)
        return text

    def lookups(self) -> list[Lookup]:
        tools: list[tuple[Callable[..., Awaitable[list[Observation]]], dict[str, Any]]] = []
        if self._archive:
            tools += (self.search, {"words": _WORDS, "hours": _HOURS}), (self.count, {"words": _WORDS})
            tools += (self.gauges, {}), (self.new_before, {"hours": _HOURS})
        if self._gate:
            tools.append((self.past_incidents, {"words": _WORDS}))
        return [self._lookup(*each) for each in tools]

    async def gather(self) -> Gathered:
        """Return an empty result if there is no archive, or it fails."""
        try:
            return await self._ask(self._archive, Archive.gather, Gather(self._flag))
        except LookupFailed:
            return Gathered()

    async def recall(self, revision: int | None) -> RecalledIncidents:
        try:
            return await self._ask(self._gate, Gate.recall, Recall(self._flag.key, revision=revision))
        except LookupFailed:
            return RecalledIncidents()

    async def recurrences(self, since: float, until: float) -> Counted:
        flag = self._flag
        like = Observation(
            flag.at, flag.file or flag.source, flag.line, summary_without_host(flag), host=flag.host
        )
        try:
            found = await self._ask(self._archive, Archive.count, Count(like, since, until))
        except LookupFailed:
            return Counted()
        # Once the flag's own line has expired, the archive counts whichever is most like it.
        words = _words(like.text)
        missing = words - _words(found.last.text if found.last else like.text)
        return (
            found if len(missing) <= len(words) // 5 and not TROUBLE.search(" ".join(missing)) else Counted()
        )

    async def search(self, words: str, hours: int) -> list[Observation]:
        """Find earlier log lines with these words."""
        flag = self._flag
        return await self._ask(
            self._archive, Archive.search, Search(words, flag.at - 3600 * hours, flag.at, flag.host)
        )

    async def count(self, words: str) -> list[Observation]:
        """Count a kind of line over the last day."""
        for seen in (await self.search(words, _MAX_HOURS))[:1]:
            found = await self._ask(
                self._archive, Archive.count, Count(seen, self._flag.at - 86400, self._flag.at)
            )
            counts = ", ".join(str(count) for _, count in found.periods)
            note = f"{counted(found.total, 'time')} in a day: {counts}"
            return [structs.replace(seen, note=note)]
        return []

    async def gauges(self) -> list[Observation]:
        """Read memory, disks and other gauges around the fault."""
        return await self._ask(self._archive, Archive.gauges, Gauges(self._flag.at))

    async def new_before(self, hours: int) -> list[Observation]:
        """List the lines that were new before the fault."""
        flag = self._flag
        return await self._ask(self._archive, Archive.new_before, NewBefore(flag.at, 3600 * hours, flag.host))

    async def past_incidents(self, words: str) -> list[Observation]:
        """Recall earlier incidents with these words."""
        query = Recall(self._flag.key, words, causes=self._causes)
        return (await self._ask(self._gate, Gate.recall, query)).past

    def _lookup(self, tool: Callable[..., Awaitable[list[Observation]]], fields: dict[str, Any]) -> Lookup:
        async def run(given: dict[str, Any]) -> list[str]:
            words, hours = given.get("words"), given.get("hours")
            is_valid = {
                "words": isinstance(words, str),
                "hours": isinstance(hours, int) and 0 < hours <= _MAX_HOURS,
            }
            if not all(is_valid[name] for name in fields):
                raise LookupFailed(f"it takes {' and '.join(fields)}")
            found = await tool(**{name: given[name] for name in fields})
            own = {(self._flag.file or self._flag.source, x.line) for x in self._flag.quotes if x.line}
            return [self.show(x) for x in found if (x.source, x.line) not in own][:_MAX_SHOWN]

        schema = {
            "type": "object",
            "properties": fields,
            "required": list(fields),
            "additionalProperties": False,
        }
        return Lookup(ToolOffer(tool.__name__, tool.__doc__ or "", schema), run)

    async def _ask(self, path: str | None, handler: Callable[[Any, Any, Any], Awaitable[T]], query: Any) -> T:
        if not path:
            raise LookupFailed("the council has no such cell")
        try:
            return await self._ctx.ask(path, handler, query, timeout=_TIMEOUT)
        except (Undeliverable, TimeoutError) as error:
            raise LookupFailed(str(error) or f"{path} did not answer") from None


def _words(text: str) -> set[str]:
    return set(re.findall(r"\b[^\W\d]{2,}\b", text.lower()))
