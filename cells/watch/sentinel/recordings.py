"""Running the sentinel on whole files, with its state in memory. Used by `scan` and `replay`."""

import heapq
import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from cells.alerts.messages import Flag, Recovered, changed
from cells.alerts.redaction import redact
from cells.text import is_text
from cells.watch.messages import Lines
from cells.watch.reading.lines import read_file
from cells.watch.reading.metric_tables import Header, Skipped, find_header, read_samples
from cells.watch.sentinel.log_judge import SUMMARY_KINDS, TICK, LogJudge, LogJudgeState
from cells.watch.sentinel.novelty import LEARN_LINES
from cells.watch.sentinel.own_rule_config import OwnRule
from cells.watch.sentinel.service_failures import Exits
from cells.watch.sentinel.templates import LogTemplate
from colony import ColonyError


class JudgedLine(NamedTuple):
    """One line, and the flags and recoveries that it caused."""

    source: str
    line: int
    at: float
    messages: Sequence[Flag | Recovered]


class Recording:
    """A log or a table, to be read once. An exit in several logs that share `exits` counts once."""

    def __init__(
        self, source: str, exits: Exits, rules: Sequence[OwnRule] = (), learn_lines: int = LEARN_LINES
    ) -> None:
        if not is_text(source):
            raise ColonyError(f"the name {source!a} is not UTF-8; rename the file")
        self.source = source
        self.lines = 0
        self._path = Path(source)
        self._memory = LogJudgeState()
        self._series: set[str] = set()
        self._skipped = Skipped()
        self._judge = LogJudge(source, self._memory, exits, rules, learn_lines)
        batches = read_file(self._path)
        first = next(batches, [])
        self._batches = chain([first] if first else [], batches)
        self._header = find_header(self._path, first)
        self._untaken: deque[Lines] = deque()
        self._untaken_samples: deque[tuple[int, float, str, float]] = deque()

    @property
    def caveat(self) -> str | None:
        """A warning to show with the results, or None. Valid once the file has been read."""
        if not self.lines:
            return f"{self.source} is empty, so nothing was looked at"
        skipped = str(self._skipped)
        if self._header and not self._series:
            empty = f"{self.source} has no values, so nothing was looked at"
            return f"{empty}; skipped {skipped}" if skipped else empty
        if skipped:
            return f"{self.source}: skipped {skipped}"
        if self._header or self._memory.place.stamped:
            return None
        return f"{self.source} has no timestamps that colony knows: read in order, one second per line"

    def errors(self) -> list[LogTemplate]:
        """Return the templates of the errors seen so far."""
        return [each for page in self._judge.pages.values() for each in page if each.flagged]

    def flags(self) -> Iterator[Flag]:
        """Yield each flag, but only the first for a persistent error or a failing site."""
        reported: set[str] = set()
        for each in self._messages():
            if isinstance(each, Recovered):
                reported -= {f"{each.key} {fact}" for fact in each.facts}
            elif each.count and (name := f"{each.key} {each.fact}") not in reported:
                if each.kind in SUMMARY_KINDS:
                    reported.add(name)
                yield each

    def take_lines(self, line: int) -> Iterator[Lines]:
        """Yield the redacted lines that `steps` has read up to this one, and that were not yet taken."""
        while self._untaken and (count := line - self._untaken[0].first + 1) > 0:
            lines = self._untaken.popleft()
            if rest := lines.texts[count:]:
                self._untaken.appendleft(changed(lines, first=line + 1, texts=rest))
            yield changed(lines, texts=lines.texts[:count])

    def take_samples(self, line: int) -> Iterator[tuple[float, str, float]]:
        """The same for a table: the time, the name and the value of each sample."""
        while self._untaken_samples and self._untaken_samples[0][0] <= line:
            yield self._untaken_samples.popleft()[1:]

    def _messages(self) -> Iterator[Flag | Recovered]:
        if self._header:
            yield from (each for step in self._rows(self._header) for each in step.messages)
            return
        for lines in self._lines():
            yield from self._judge.judge(self._judge.read(lines), lines)
        yield from self._judge.finish()

    def steps(self) -> Iterator[JudgedLine | float]:
        """Yield each line's time and then its step, so that several files can be judged in time order."""
        if self._header:
            for step in self._rows(self._header, keep=True):
                yield from (step.at, step)
            return
        judge, last, tick = self._judge, None, -math.inf
        for raw in self._lines():
            lines = changed(raw, texts=list(map(redact, raw.texts)))  # As a live source does.
            self._untaken.append(lines)
            batch = judge.read(lines)
            for index, (record, _) in enumerate(batch):
                while last and tick < record.at and judge.is_waiting:
                    yield tick
                    yield JudgedLine(self.source, last.line, tick, list(judge.tick(tick)))
                    tick += max(TICK, (tick - last.at) / 20)  # A log may be silent for months.
                if not 0 <= tick - record.at <= TICK:
                    tick = record.at + TICK
                yield record.at
                last = JudgedLine(
                    self.source, record.line, record.at, list(judge.judge(batch, lines, index, index + 1))
                )
                yield last
        if last:
            yield from (last.at, last._replace(messages=list(judge.finish())))

    def _lines(self) -> Iterator[Lines]:
        written = self._path.stat().st_mtime if self._path.is_file() else time.time()
        for texts in self._batches:
            self.lines += len(texts)
            yield Lines(self.source, self.lines - len(texts) + 1, texts, written, live=False)

    def _rows(self, header: Header, keep: bool = False) -> Iterator[JudgedLine]:
        from cells.watch.sentinel.metric_anomalies import SeriesJudge  # Lazy: logs do not need numpy.

        judges: dict[str, SeriesJudge] = {}
        texts = chain.from_iterable(lines.texts for lines in self._lines())
        for line, at, name, value in read_samples(self._path, header, texts, self._skipped):
            shown = self._path.stem if name.lower() == "value" else name
            if keep:
                self._untaken_samples.append((line, at, shown, value))
            if name not in judges:
                self._series.add(name)
                judges[name] = SeriesJudge(self.source, shown)
            flag = judges[name].judge(line, at, value)
            yield JudgedLine(self.source, line, at, [flag] if flag else [])


def in_order_of_time(recordings: Sequence[Recording]) -> Iterator[JudgedLine]:
    """Merge the files in time order.

    Each file keeps its own order. Of two lines with the same time, the one from the earlier file comes first.
    """
    readers = [recording.steps() for recording in recordings]
    waiting = sorted((at, index) for index, reader in enumerate(readers) for at in islice(reader, 1))
    while waiting:
        _, index = heapq.heappop(waiting)
        step, *following = islice(readers[index], 2)
        assert isinstance(step, JudgedLine)
        yield step
        for at in following:
            heapq.heappush(waiting, (at, index))
