"""Feeds a log as the sentinel cell does: a new judge for each batch, with its state serialised in between."""

from collections.abc import Iterable
from typing import Any

from msgspec import msgpack

from cells.alerts.messages import Flag, Recovered
from cells.watch.messages import Lines
from cells.watch.sentinel.log_judge import LogJudge, LogJudgeState
from cells.watch.sentinel.service_failures import Exits
from cells.watch.sentinel.templates import LogTemplate
from colony.testing import EPOCH
from tests.cells.watch.rig import stamped

MINUTE, HOUR, DAY = 60, 3600, 86400
Timed = Iterable[tuple[float, str]]


def every(step: float, start: float, length: float, text: str) -> list[tuple[float, str]]:
    """`{n}` in the text counts the lines."""
    return [(start + n * step, text.replace("{n}", str(n))) for n in range(int(length / step))]


class Followed:
    def __init__(self, source: str = "log", **options: Any) -> None:
        self.messages: list[Flag | Recovered] = []
        self.memory, self.exits = LogJudgeState(), Exits()
        self._source, self._options = source, options
        self._pages: dict[int, list[LogTemplate]] = {}
        self._line = 1

    def _judge(self) -> LogJudge:
        self.memory = msgpack.decode(msgpack.encode(self.memory), type=LogJudgeState)
        return LogJudge(self._source, self.memory, self.exits, **self._options)

    def read(self, texts: list[str], at: float = 0.0, **more: Any) -> "Followed":
        judge, lines = self._judge(), Lines(self._source, self._line, texts, EPOCH + at, **more)
        batch = judge.read(lines)
        judge.pages.update({x.page: self._pages[x.page] for _, x in batch if x.page in self._pages})
        self.messages += judge.judge(batch, lines)
        self._pages.update(judge.pages)
        self._line += len(texts)
        return self

    def tick(self, at: float) -> "Followed":
        self.messages += self._judge().tick(EPOCH + at)
        return self

    def play(self, *parts: Timed, stamp: Any = stamped) -> "Followed":
        """Read each minute's lines as one batch, with a tick before it."""
        minutes: dict[int, list[tuple[float, str]]] = {}
        for at, text in sorted((line for part in parts for line in part), key=lambda line: line[0]):
            minutes.setdefault(int(at // MINUTE), []).append((at, text))
        for minute, lines in minutes.items():
            self.tick(minute * MINUTE).read([stamp(*line) for line in lines], lines[-1][0])
        return self

    @property
    def flags(self) -> list[Flag]:
        return [each for each in self.messages if isinstance(each, Flag)]

    @property
    def alerts(self) -> list[Flag]:
        return [each for each in self.flags if each.floor == "alert"]

    @property
    def transitions(self) -> list[tuple[str, int]]:
        """Each change between `fault` and `well`, with its minute."""
        transitions: list[tuple[str, int]] = []
        for each in self.messages:
            word = "well" if isinstance(each, Recovered) else "fault" if each.floor == "alert" else None
            if word and (not transitions or transitions[-1][0] != word):
                transitions.append((word, int((each.at - EPOCH) // MINUTE)))
        return transitions
