"""Running all of the sentinel's detectors on one log. No I/O: `scan` and the cell both use this."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from msgspec import Struct, field

from cells.alerts.messages import Flag, Recovered, changed
from cells.watch.messages import Lines
from cells.watch.reading.access_log import request_in
from cells.watch.reading.message_shapes import Level
from cells.watch.reading.records import LogRecord, ParserState, read_records
from cells.watch.reading.tracebacks import TracebackPart, unfold
from cells.watch.sentinel.error_ratio import ErrorRatios, Site
from cells.watch.sentinel.flags import FlagDetails, flag_of, key_of
from cells.watch.sentinel.line_features import LineBatch, LineFeatures, features_of, level_of
from cells.watch.sentinel.multiline import PAUSE, EventSpan, MultilineEvent, join
from cells.watch.sentinel.multiline_flags import flag_event, flag_incomplete_trace, with_frames
from cells.watch.sentinel.novelty import LEARN_LINES, Novelty, Warmup
from cells.watch.sentinel.own_rule_config import OwnRule
from cells.watch.sentinel.persistent_errors import ErrorRuns, PersistentErrors
from cells.watch.sentinel.repeat_limit import RepeatLimiter
from cells.watch.sentinel.rule_judge import RuleJudge, RuleMemory
from cells.watch.sentinel.service_failures import WINDOW, Exits

TICK = 60.0
SUMMARY_KINDS = ("persistent_error", "error_ratio")
"""The kinds of flag that summarise many lines."""
_KERNEL_REPORT_SECONDS = 1.0
_WARNING, _FOLDED = int(Level.WARNING), int(TracebackPart.FOLDED)  # Looking up an enum's member is slow.

_Messages = Iterator[Flag | Recovered]


class LogJudgeState(Struct):
    """The stored state of one log, apart from its templates."""

    place: ParserState = field(default_factory=ParserState)
    schooling: Warmup = field(default_factory=Warmup)
    said: dict[str, float] = {}
    """When each fact was last flagged."""
    rules: RuleMemory = field(default_factory=RuleMemory)
    held: dict[str, Flag] = {}
    events: list[MultilineEvent] = []
    runs: ErrorRuns = field(default_factory=ErrorRuns)
    sites: dict[str, Site] = {}
    written: float = 0.0
    """The time of the last line that was judged."""
    looked: float = 0.0
    """When recoveries were last checked for, in the log's time."""


class LogJudge:
    """For each batch: call `read`, load the template pages that it needs into `pages`, and call `judge`."""

    def __init__(
        self,
        source: str,
        memory: LogJudgeState,
        exits: Exits,
        rules: Sequence[OwnRule] = (),
        learn_lines: int = LEARN_LINES,
        host: str = "",
    ) -> None:
        self._novelty = Novelty(memory.schooling, learn_lines)
        self.pages = self._novelty.pages
        self._source = source
        self._memory = memory
        self._exits = exits
        self._rules, self._has_own_rules = RuleJudge(source, memory.rules, exits, rules), bool(rules)
        self._host = host
        self._repeats = RepeatLimiter(memory.said, memory.held)
        self._closed: list[Recovered] = []
        self._persistence = PersistentErrors(source, memory.runs, exits, self._novelty, self._closed)
        self._ratios = ErrorRatios(source, memory.sites, self._closed)
        self._spans: dict[int, EventSpan] = {}

    def read(self, lines: Lines) -> LineBatch:
        memory, records = self._memory, read_records(self._memory.place, lines)
        for record in records if self._host else ():
            record.host = record.host or self._host
        all_features = features_of(records)
        if _FOLDED in [features.part for features in all_features]:
            pairs = zip(records, all_features, strict=True)
            records = [x for y, features in pairs for x in (unfold(y) if features.part == _FOLDED else [y])]
            all_features = features_of(records)
        batch = list(zip(records, all_features, strict=True))
        self._spans, memory.events = join(batch, memory.events, lines.file)
        return batch

    def judge(self, batch: LineBatch, lines: Lines, start: int = 0, stop: int | None = None) -> _Messages:
        """Yield the lines' flags and recoveries. `start` and `stop` select a slice of the batch."""
        memory, exits, spans = self._memory, self._exits, self._spans
        if memory.runs.began is None and batch:
            memory.runs.began = batch[0][0].at
        warmup, watched, sites = memory.schooling, self._persistence.watched, memory.sites
        by_rules, has_own_rules, check_novelty = self._rules.judge, self._has_own_rules, self._novelty.check
        second, file = -math.inf, lines.file or self._source
        found: Iterable[Flag | Recovered] | None
        for index, (record, features) in enumerate(batch[start:stop], start):
            warmup.lines += 1
            if features.boot:
                self._persistence.boot(record.at)
            if (watched or sites or exits.troubles) and not -1 < record.at - second < 1:
                second = record.at
                while self._closed:  # Before the same fault can be flagged again.
                    yield self._closed.pop(0)
                if exits.troubles:
                    yield from self._limit_repeats(exits.recoveries(self._source, second))
                if (watched or sites) and not -TICK < second - memory.looked < TICK:
                    memory.looked = second
                    if sites or self._persistence.may_have_ended(second):
                        yield from self._without_old(self._recoveries(second), lines)
            memory.written = record.at
            found = (
                by_rules(record, features.may_match_rule)
                if features.may_match_rule or has_own_rules
                else None
            )
            if spans and index in spans:
                found = self._in_event(index, record, found, lines)
            elif found is not None:
                if not found:
                    continue
                found = self._limit_repeats(found, lines)
            elif features.is_severe or record.priority <= 4:
                if not (found := self._judge_unmatched(lines, record, features, None)):
                    continue
            elif record.program == "kernel" and self._is_in_kernel_report(record):
                continue
            else:
                if watched and record.program in watched:
                    self._persistence.note_activity(record, file)
                if sites and features.request:
                    self._note_request(record, lines)
                if (claim := check_novelty(record, features)) is None:
                    continue
                found = [self._flag(record, features, claim, None)]
            key_line = spans[index].event.telling.line if index in spans else record.line
            for each in self._without_old(found, lines):
                if (
                    isinstance(each, Flag)
                    and each.line in (key_line, record.line)
                    and each.kind not in SUMMARY_KINDS
                ):
                    yield changed(each, file=lines.file)
                else:
                    yield each
        while self._closed:
            yield self._closed.pop(0)

    def tick(self, at: float) -> _Messages:
        """Advance the log's time to `at`. Yield the held flags, and any new flags and recoveries.

        It needs no page of templates.
        """
        yield from self._flag_incomplete_traces(at)
        yield from self._repeats.flush()
        yield from self._persistence.flush(at)
        yield from self._ratios.flush(at)
        yield from self._limit_repeats(self._exits.recoveries(self._source, at))
        yield from self._recoveries(at)

    def finish(self) -> _Messages:
        """Yield all flags that are still held. Call it at the end of the log."""
        yield from self._flag_incomplete_traces(math.inf)
        yield from self._repeats.flush()
        yield from self._persistence.flush(math.inf)
        yield from self._ratios.flush(math.inf)

    @property
    def is_waiting(self) -> bool:
        """Whether a `tick` could yield anything."""
        memory = self._memory
        return bool(
            memory.held or memory.sites or self._persistence.watched or self._exits.troubles or memory.events
        )

    def _judge_unmatched(
        self, lines: Lines, record: LogRecord, features: LineFeatures, event: MultilineEvent | None
    ) -> list[Flag]:
        """Judge an error, a warning or an event that matched no rule."""
        if record.program == "kernel" and self._is_in_kernel_report(record):
            return []
        novelty, lasting = self._novelty, None
        level = (
            event.level
            if event
            else features.shape.level
            if record.priority > 4
            else level_of(record, features)
        )
        claim = novelty.check(record, features, event is not None and event.traced and level > _WARNING)
        if features.request:
            lasting = self._note_request(record, lines)
        elif level >= _WARNING:
            is_past = lines.backlog and self._is_old(record.at, lines)
            lasting = self._persistence.note(record, features, level, event, lines, is_past)
        if claim is None:
            return [lasting] if lasting else []
        return [self._flag(record, features, claim, event), *([lasting] if lasting else [])]

    def _note_request(self, record: LogRecord, lines: Lines) -> Flag | None:
        request = None if self._is_old(record.at, lines) else request_in(record.message)
        return self._ratios.note(record, request, lines.file) if request else None

    def _in_event(
        self, index: int, record: LogRecord, ruled: list[Flag | Recovered] | None, lines: Lines
    ) -> _Messages:
        span = self._spans[index]
        if ruled is not None:
            yield from self._limit_repeats(with_frames(span, record, ruled), lines)
        if index == span.last:
            flags = flag_event(self._source, span, partial(self._judge_unmatched, lines))
            yield from self._limit_repeats(flags, lines) if span.event.ruled else flags

    def _flag_incomplete_traces(self, at: float) -> _Messages:
        # In a replay a tick may come between the lines of a batch, before those of an event.
        events, written = self._memory.events, self._memory.written
        over = [each for each in events if each.at <= written and abs(at - each.at) > PAUSE]
        events[:] = [each for each in events if each not in over]
        yield from self._limit_repeats(
            flag_incomplete_trace(self._source, x) for x in over if not (x.judged or x.ruled)
        )

    def _recoveries(self, at: float) -> _Messages:
        yield from self._persistence.check_recovery(at, self._memory.written)
        yield from self._ratios.check_recovery(at)

    def _flag(
        self, record: LogRecord, features: LineFeatures, claim: FlagDetails, event: MultilineEvent | None
    ) -> Flag:
        key = key_of(self._source, record, f"{self._novelty.known[features].name:08x}")
        return flag_of(self._source, record, key, claim, event.quotes() if event else None)

    def _limit_repeats(self, messages: Iterable[Flag | Recovered], lines: Lines | None = None) -> _Messages:
        for each in messages:
            if isinstance(each, Recovered):
                yield from self._repeats.recover(each)
            elif lines is None:
                yield from self._repeats.limit(each)
            elif not self._is_old(each.at, lines):
                yield from self._repeats.limit(changed(each, file=lines.file))

    def _without_old(self, messages: Iterable[Flag | Recovered], lines: Lines) -> _Messages:
        return (each for each in messages if isinstance(each, Recovered) or not self._is_old(each.at, lines))

    def _is_old(self, at: float, lines: Lines) -> bool:
        place = self._memory.place
        return lines.backlog and (not place.stamped or place.boot is not None or at < lines.at - WINDOW)

    def _is_in_kernel_report(self, record: LogRecord) -> bool:
        return 0 <= record.at - self._memory.rules.report <= _KERNEL_REPORT_SECONDS
