"""The sentinel's judgement of one log. No I/O: `scan` and the cell both drive this."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct, field

from cells.watch.keys import service_key, service_name, source_key
from cells.watch.messages import Flag, Floor, Lines, Quote, Recovered, Severity, changed
from cells.watch.reading.records import Place, Record, read_records
from cells.watch.reading.secrets import redact
from cells.watch.reading.shapes import Level, Shape, shape_of, sounds_troubled
from cells.watch.sentinel import templates
from cells.watch.sentinel.endings import KERNEL, ending_in
from cells.watch.sentinel.exits import WINDOW, Exits
from cells.watch.sentinel.rules import CUES, Rule, hard_rule
from cells.watch.sentinel.templates import RATE_WINDOW, Template
from cells.watch.words import span

LEARN_LINES = 500
CONTEXT_LINES = 3
_REPEAT_AFTER = 600.0
_ONE_LOOK = 1.0
_MAX_SAID = 256
_FORGET_AFTER = 30 * 86400
# While a log keeps showing new kinds of line, as at a boot, one more is no news.
_CALM = 2.0
_CALM_HALF_LIFE_LINES = 200

_ZEROED = bytes.maketrans(b"123456789", b"000000000")
_REQUEST = re.compile(r'"[A-Z]{3,7} \S+ HTTP/[\d.]+" (\d)\d\d ')
_UNIT = re.compile(r"(?<!\S)([\w@.:\\-]{1,100})\.service\b")
_SERVED = Shape(("HTTP", "request"), Level.INFO)
_SERVER_ERROR = Shape(("HTTP", "request", "answered", "with", "a", "server", "error"), Level.ERROR)
# These speak of everything, so their name says nothing about which incident a line belongs to.
_NO_SERVICE = frozenset(("", "kernel", "systemd", "vmunix", "unknown"))


class Memory(Struct):
    """What is kept of one log, besides its templates."""

    place: Place = field(default_factory=Place)
    lines: int = 0
    novelty: float = 0.0
    novelty_line: int = 0
    said: dict[str, float] = {}
    file: str = ""
    before: list[Quote] = []
    report: float = 0.0
    """When the kernel last began to write up a kill or a fault. The pages that follow are no news."""


class _Gist(NamedTuple):
    program: str
    shape: Shape
    page: int
    cued: bool


Batch = list[tuple[Record, _Gist]]


@lru_cache(maxsize=4096)
def _gist_of(program: str, shape: Shape, cued: bool) -> _Gist:
    name = re.sub(r"\d+", "0", service_name(program))
    return _Gist(name, shape, templates.page_of(name, shape), cued)


@lru_cache(maxsize=8192)
def _gist(program: str, zeroed: bytes) -> _Gist:
    text = zeroed.decode()
    if " HTTP/" in text and _REQUEST.search(text):
        return _gist_of(program, _SERVED, False)
    return _gist_of(program, shape_of(text), any(map(text.__contains__, CUES)))


class LogJudge:
    """Call `read`, see to it that `pages` has those that the batch names, and then call `judge`."""

    def __init__(
        self,
        source: str,
        memory: Memory,
        exits: Exits,
        rules: Sequence[Rule] = (),
        learn_lines: int = LEARN_LINES,
        host: str = "",
    ) -> None:
        self.pages: dict[int, list[Template]] = {}
        self._source = source
        self._memory = memory
        self._exits = exits
        self._rules = [(rule, re.compile(rule.match).search) for rule in rules]
        self._learn_lines = learn_lines
        self._host = host
        self._known: dict[_Gist, Template] = {}

    def read(self, lines: Lines) -> Batch:
        batch = []
        for record in read_records(self._memory.place, lines):
            gist = _gist(record.program, record.message.encode().translate(_ZEROED))
            if gist.shape is _SERVED and (request := _REQUEST.search(record.message)) and request[1] == "5":
                gist = _gist_of(record.program, _SERVER_ERROR, False)
            batch.append((record, gist))
        return batch

    def judge(
        self, batch: Batch, lines: Lines, start: int = 0, stop: int | None = None
    ) -> Iterator[Flag | Recovered]:
        """Yield what the lines lead to. A batch may be judged in parts, from `start` to before `stop`."""
        memory, exits = self._memory, self._exits
        if memory.file != lines.file:
            memory.file, memory.before = lines.file, []
        checked = 0.0
        for index, (record, gist) in enumerate(batch[start:stop], start):
            memory.lines += 1
            if exits.troubles and abs(record.at - checked) >= 1:
                checked = record.at
                yield from exits.recoveries(self._source, record.at)
            found = self._by_rule(record, gist) if gist.cued or self._rules else None
            if found is None:
                if record.program == "kernel" and 0 <= record.at - memory.report <= _ONE_LOOK:
                    continue
                if (flag := self._by_template(record, gist)) is None:
                    continue
                found = [flag]
            for each in found:
                if isinstance(each, Recovered):
                    yield each
                elif not (lines.backlog and _is_old(each, lines, memory)) and self._is_news(each):
                    yield changed(each, around=self._around(batch, index), file=lines.file, host=record.host)
        if stop is None or stop == len(batch):
            memory.before = [*memory.before, *(_quote(x) for x, _ in batch[-CONTEXT_LINES:])][-CONTEXT_LINES:]

    def _around(self, batch: Batch, index: int) -> list[Quote]:
        before = [*self._memory.before, *(_quote(x) for x, _ in batch[max(index - CONTEXT_LINES, 0) : index])]
        # Only what a live watch would have read in the same look, or a replay would see the future.
        soon = batch[index][0].at + _ONE_LOOK
        after = [_quote(x) for x, _ in batch[index + 1 : index + 1 + CONTEXT_LINES] if x.at <= soon]
        return [*before[-CONTEXT_LINES:], *after]

    def _is_news(self, flag: Flag) -> bool:
        """A rule that a thousand lines trip makes one flag in ten minutes."""
        if flag.kind in ("new_template", "new_error", "rate_shift"):
            return True
        said, name = self._memory.said, f"{flag.kind} {flag.key}"
        if name in said and abs(flag.at - said[name]) < _REPEAT_AFTER:
            return False
        said.pop(name, None)
        said[name] = flag.at
        if len(said) > _MAX_SAID:
            del said[next(iter(said))]
        return True

    def _by_rule(self, record: Record, gist: _Gist) -> list[Flag | Recovered] | None:
        """Return None if no rule has anything to say of the line."""
        record.host = record.host or self._host
        for own, search in self._rules:
            if search(record.text):
                if own.severity == "ignore":
                    return []
                floor: Floor = "none" if own.severity == "notice" else "alert"
                key = self._key(record, f"rule {own.name}")
                summary = f"{own.name}: {redact(record.message)[:160]}"
                return [self._flag(record, "rule", own.name, own.severity, key, summary, floor)]
        if not gist.cued:
            return None
        if record.program in KERNEL and " invoked oom-killer" in record.message[:60]:
            self._memory.report = record.at
            return []
        if ending := ending_in(record):
            return list(self._exits.note(self._source, record, ending))
        if tripped := hard_rule(record):
            rule, subject = tripped
            if not rule.anyone:
                self._memory.report = record.at
            # A panic, an oops and a lockup come together, and are one incident.
            key = service_key(
                record.host, f"({subject if subject == 'kernel' else f'{rule.kind} {subject}'})"
            )
            summary = rule.summary.format(subject)
            if rule.anyone and record.program:
                summary += f", says {service_name(record.program)}"
            return [self._flag(record, rule.kind, subject, rule.severity, key, summary, rule.floor)]
        return None

    def _by_template(self, record: Record, gist: _Gist) -> Flag | None:
        template, fresh = self._known.get(gist), False
        if template is None:
            template, fresh = self._place(record, gist)
        at, level = record.at, gist.shape.level
        if at - template.last > _FORGET_AFTER:
            template.flagged = False
        template.last = at
        if (window := int(at // RATE_WINDOW)) > template.window:
            template.begin_window(window)
        template.count += window == template.window
        if (
            not template.flagged
            and (level >= Level.SUSPECT or record.priority <= 3)
            and _is_error(record, level)
        ):
            template.flagged = True
            return self._template_flag(record, template, "new_error", "warning", "")
        if fresh and self._is_calm() and self._learned and gist.shape.words:
            return self._template_flag(record, template, "new_template", "notice", "a new kind of line: ")
        if template.count == template.flood and self._learned and window == template.window:
            if template.flagged or level == Level.WARNING or at - template.born > WINDOW:
                said = f"{template.count} lines in {span(RATE_WINDOW)} like: "
                return self._template_flag(
                    record, template, "rate_shift", "warning" if template.flagged else "notice", said
                )
        return None

    @property
    def _learned(self) -> bool:
        return self._memory.lines > self._learn_lines

    def _is_calm(self) -> bool:
        return self._memory.novelty - 1 < _CALM

    def _place(self, record: Record, gist: _Gist) -> tuple[Template, bool]:
        page = self.pages.setdefault(gist.page, [])
        template = known = templates.find(page, gist.program, gist.shape)
        gone = None
        if template is None:
            template, gone = templates.add(page, gist.program, gist.shape, record.at)
            memory = self._memory
            if self._learned:
                memory.novelty *= 0.5 ** ((memory.lines - memory.novelty_line) / _CALM_HALF_LIFE_LINES)
                memory.novelty, memory.novelty_line = memory.novelty + 1, memory.lines
        if gone or len(self._known) > 8192:
            self._known.clear()
        self._known[gist] = template
        return template, known is None

    def _template_flag(
        self, record: Record, template: Template, kind: str, severity: Severity, said: str
    ) -> Flag:
        record.host = record.host or self._host
        name = service_name(record.program)
        message = redact(record.message)
        # Leave out a header that the template leaves out.
        message = (
            message[max(message.find(template.words[0]), 0) :]
            if template.words and template.words[0].isupper()
            else message
        )
        summary = f"{name}{': ' if name else ''}{said}{message[:160].strip()}"
        subject = redact(template.text)[:120] if name in _NO_SERVICE else name
        flag = self._flag(record, kind, subject, severity, self._key(record, f"{template.name:08x}"), summary)
        if kind != "rate_shift":
            return changed(
                flag, history=f"No such line came in the {self._memory.lines - 1:,} lines before it."
            )
        return changed(flag, history=f"Until now at most {round(template.peak)} came in {span(RATE_WINDOW)}.")

    def _key(self, record: Record, otherwise: str) -> str:
        name = service_name(record.program)
        if name == "systemd" and (unit := _UNIT.search(record.message)):
            name = unit[1]
        return source_key(self._source, otherwise) if name in _NO_SERVICE else service_key(record.host, name)

    def _flag(
        self,
        record: Record,
        kind: str,
        subject: str,
        severity: Severity,
        key: str,
        summary: str,
        floor: Floor = "none",
    ) -> Flag:
        summary = f"{record.host}: {summary}" if record.host else summary
        return Flag(
            self._source,
            record.line,
            record.at,
            kind,
            subject,
            severity,
            key,
            summary,
            [_quote(record)],
            floor,
        )


def _is_error(record: Record, level: Level) -> bool:
    return level == Level.ERROR or record.priority <= 3 or sounds_troubled(record.message)


def _is_old(flag: Flag, lines: Lines, memory: Memory) -> bool:
    return not memory.place.stamped or memory.place.boot is not None or flag.at < lines.at - WINDOW


def _quote(record: Record) -> Quote:
    return Quote(record.line, redact(record.text)[:400])
