"""Tracks which tool results a text is based on, and whether a later call has outdated them. No I/O."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from cells.agent.memory.terms import terms
from cells.agent.memory.threads import MAX_SOURCES, Source
from cells.text import ago

_MAX_CALLS = 200
_MAX_ARGUMENT_BYTES = 300


class LastCall(Struct, frozen=True, array_like=True):
    at: float
    result: str
    """As in a `Source`."""
    arguments: dict[str, Any] | None
    """None if they were too long to keep."""


Calls = Mapping[str, LastCall]
"""By `Source.call`."""


class ShownText(NamedTuple):
    """A text that the model was shown."""

    text: str
    sources: Sequence[Source]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def source_of(tool: str, arguments: Mapping[str, Any], result: str) -> Source:
    plain = {name: x.strip().removeprefix("./") if isinstance(x, str) else x for name, x in arguments.items()}
    return Source(tool, digest(json.dumps([tool, plain], sort_keys=True)), digest(result))


def with_call(calls: Calls, source: Source, arguments: dict[str, Any], now: float) -> dict[str, LastCall]:
    others = [(name, call) for name, call in calls.items() if name != source.call]
    kept = arguments if len(json.dumps(arguments)) <= _MAX_ARGUMENT_BYTES else None
    return dict([*others[1 - _MAX_CALLS :], (source.call, LastCall(now, source.result, kept))])


def is_outdated(sources: Iterable[Source], calls: Calls) -> bool:
    return any(x.call in calls and calls[x.call].result != x.result for x in sources)


def quoted(said: str, asked: str, known: Iterable[ShownText]) -> list[Source]:
    """Return the sources of each text that `said` may have come from.

    That is so if `said` has a word of the text that `asked` lacks. It is also so if `asked` has two words
    of the text, since the answer may be just "yes".
    """
    question = terms(asked)
    own, texts = terms(said) - question, ((terms(text), sources) for text, sources in known if sources)
    return [x for words, sources in texts if own & words or len(question & words) >= 2 for x in sources]


def caveat(sources: Iterable[Source], calls: Calls, now: float) -> str:
    """Return a warning that an answer is based on earlier calls. The model may not say so itself."""
    times = {x.tool: calls[x.call].at if x.call in calls else None for x in sources}
    named = [tool if at is None else f"{tool}, {ago(at, now)}" for tool, at in times.items()]
    return f"\n(From memory, not checked now: {'; '.join(named)}.)" if named else ""


def merged(sources: Iterable[Source]) -> tuple[Source, ...]:
    """Remove duplicates, and keep the last `MAX_SOURCES`."""
    return tuple(dict.fromkeys(sources))[-MAX_SOURCES:]
