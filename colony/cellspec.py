"""Inspecting and validating a cell class: its handlers, state, background tasks and settings."""

import inspect
import logging
import math
import typing
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from msgspec import Struct, structs

from colony.cell import ROLE, Cell
from colony.graph import ANY
from colony.message_types import UNTYPED, MessageType, are_related, full_name, message_type
from colony.messages import DiskAlarm, ForgetKey, Message, Started, State, StuckAlarm, Tune
from colony.renames import all_names, by_old_name, old_names
from colony.retry import Supervision
from colony.values import codec_of
from colony.values.state_migrations import check_migrations, migrations_of
from colony.words import did_you_mean

logger = logging.getLogger("colony")

Method = Callable[..., Awaitable[Any]]

CONCURRENCY = "concurrency"
"""The only class setting that may be listed in `tunable`."""
KEYS_AT_ONCE = 256
MAX_CONCURRENCY = 10_000
_MAX_RATE = 1_000_000

_NOTICES = Started, DiskAlarm, StuckAlarm
"""Messages that only the runtime sends."""


class Handler(Struct, frozen=True):
    function: Method
    message: type[Message]
    type_id: int
    decode: Callable[[bytes], Message]
    takes_context: bool
    state: type[State] | None
    reply: Any
    """The return annotation, by which a recorded reply is decoded."""
    upkeep: bool
    """Whether it handles a system message. Such turns do not count as the cell's work."""

    @property
    def route(self) -> str:
        return route_of(self.message)

    def type_for(self, message: Message) -> MessageType:
        """Return the type under which `message` goes to this handler, or raise `TypeError`."""
        if not isinstance(message, self.message):
            wanted, given = self.message.__name__, type(message).__name__
            if wanted == given:
                wanted, given = full_name(self.message), full_name(type(message))
            raise TypeError(f"{self.function.__qualname__} takes a {wanted}, not a {given}")
        return message_type(type(message) if self.message is Message else self.message)

    @property
    def private(self) -> bool:
        return self.function.__name__.startswith("_") or self.message in _NOTICES


class CellSpec(Struct, frozen=True):
    handlers: dict[str, Handler]
    """By route, and by the old names of their messages."""
    by_type_id: dict[int, Handler]
    handles: frozenset[str]
    """The routes that others may send."""
    emits: frozenset[str]
    emitted: dict[type[Message], MessageType]
    """The classes that `emits` names."""
    state: type[State] | None
    tasks: tuple[Method, ...]
    supervision: Supervision
    awaits: dict[str, type[Message]]
    """By route, and by their old names."""
    keyed_by: str | None
    """As the field is named in an encoded message."""
    concurrency: int
    overlaps: bool
    """Whether the turns of one mailbox may run at once, now or after a `Tune`. No `Tune` changes this."""
    rate_limit: tuple[int, float] | None
    messages: tuple[type[Message], ...]
    """The classes that it handles, awaits or emits."""
    renamed: dict[str, type[Message]]
    """The renamed message classes, by each of their old and current names."""

    def class_for(self, route: str) -> type[Message] | None:
        """Return the class that others' messages of this type are read as."""
        found = self.handlers.get(route)
        return found.message if found and not found.private else self.awaits.get(route)

    def handler_for(self, route: str, sent: type[Message] | None = None) -> Handler | None:
        """Return a route's handler. With `sent`, skip the handler of an unrelated class of the same name."""
        found = self.handlers.get(route)
        if found and (sent is None or are_related(sent, found.message)):
            return found
        return self.handlers.get(ANY)


def route_of(message: type[Message]) -> str:
    return ANY if message is Message else message.__name__


@cache
def handler_of(function: Method) -> Handler:
    """Read a handler's signature, or raise `TypeError`."""
    name = getattr(function, "__qualname__", repr(function))
    if getattr(function, ROLE, None) != "handler" or inspect.ismethod(function):
        raise TypeError(
            f"{name} is not a handler; name a @handler method through its class, as in Worker.work"
        )
    parameters = list(inspect.signature(function).parameters)[1:]
    if not inspect.iscoroutinefunction(function) or len(parameters) not in (1, 2):
        raise TypeError(f"{name} must be `async def (self, message)` or `async def (self, message, ctx)`")
    try:
        hints = typing.get_type_hints(function)
    except NameError as error:
        raise TypeError(f"{name}: {error}; a handler's annotations must be known to its module") from error
    message = hints.get(parameters[0])
    if not _is_subclass(message, Message):
        raise TypeError(f"{name}: annotate {parameters[0]!r} with a subclass of colony.Message")
    takes_context = len(parameters) == 2
    state = next(iter(typing.get_args(hints.get(parameters[1]))), None) if takes_context else None
    if state in (type(None), Any):
        state = None
    if state is not None and not _is_subclass(state, State):
        raise TypeError(f"{name}: the S of Context[S] must be None or a subclass of colony.State")
    message = typing.cast("type[Message]", message)
    upkeep = message in (*_NOTICES, Tune, ForgetKey)
    type_id = UNTYPED if message is Message else message_type(message).id
    decode, reply = codec_of(message).decode, hints.get("return", Any)
    return Handler(function, message, type_id, decode, takes_context, state, reply, upkeep)


def _spec_of(cls: type[Cell]) -> CellSpec:
    """Read a cell class, or raise `TypeError`."""
    if not _is_subclass(cls, Cell):
        raise TypeError(f"{cls!r} is not a subclass of colony.Cell")
    for name, classes in ("emits", cls.emits), ("awaits", cls.awaits):
        if not isinstance(classes, tuple) or not all(_is_subclass(each, Message) for each in classes):
            raise TypeError(
                f"{cls.__name__}.{name} must be a tuple of Message classes, as in `{name} = (Job,)`; "
                "annotate it only as a ClassVar"
            )
    if not isinstance(cls.tunable, tuple) or not set(cls.tunable) <= {*cls.__struct_fields__, CONCURRENCY}:
        raise TypeError(f"{cls.__name__}.tunable must be a tuple of its params' names, or {CONCURRENCY!r}")
    if not isinstance(cls.supervision, Supervision):
        raise TypeError(f"{cls.__name__}.supervision must be a Supervision; annotate it only as a ClassVar")
    members = [member for _, member in inspect.getmembers(cls, inspect.isfunction)]
    handlers: dict[str, Handler] = {}
    for found in (handler_of(member) for member in members if getattr(member, ROLE, None) == "handler"):
        if handlers.setdefault(found.route, found) is not found:
            raise TypeError(f"{cls.__name__} has two handlers for {found.message.__name__}")
    handles = {route for route, found in handlers.items() if not found.private}
    if cls.tunable:
        if Tune.__name__ in handlers:
            raise TypeError(f"{cls.__name__} has tunable params, so colony handles Tune for it")
        handles.add(Tune.__name__)
    state = _state_of(cls, {found.state for found in handlers.values() if found.state})
    awaits = {route_of(each): each for each in cls.awaits}
    if ANY in awaits:
        raise TypeError(f"{cls.__name__}.awaits must name subclasses of Message, and not Message itself")
    if both := awaits.keys() & handlers.keys():
        raise TypeError(f"{cls.__name__} both awaits and handles {min(both)}; a type is for one or the other")
    handles |= awaits.keys()
    from_others = [x.message for x in handlers.values() if not x.private and x.message is not Message]
    named = *(x.message for x in handlers.values()), *cls.awaits, *cls.emits
    messages = tuple(x for x in dict.fromkeys(named) if x is not Message)
    by_old_name((x.__name__, x) for x in messages)
    keyed_by, concurrency = _key_field(cls, [*from_others, *cls.awaits]), _concurrency(cls, state)
    may_rise = CONCURRENCY in cls.tunable and CONCURRENCY not in cls.__struct_fields__ and state is None
    return CellSpec(
        handlers | {old: x for x in handlers.values() for old in old_names(x.message)},
        {each.type_id: each for each in handlers.values() if each.type_id != UNTYPED},
        frozenset(handles),
        frozenset(map(route_of, cls.emits)),
        {each: message_type(each) for each in cls.emits if each is not Message},
        state,
        tuple(member for member in members if getattr(member, ROLE, None) == "background"),
        cls.supervision,
        {name: x for x in cls.awaits for name in all_names(x)},
        keyed_by,
        concurrency,
        keyed_by is None and (concurrency > 1 or may_rise),
        _rate_limit(cls),
        messages,
        {name: x for x in messages if old_names(x) for name in all_names(x)},
    )


spec_of = typing.cast("Callable[[type[Cell]], CellSpec]", cache(_spec_of))


def _key_field(cls: type[Cell], messages: list[type[Message]]) -> str | None:
    if (name := cls.keyed_by) is None:
        return None
    if not (isinstance(name, str) and name.isidentifier()):
        raise TypeError(
            f"{cls.__name__}.keyed_by is a field's name, with no annotation, as in `keyed_by = 'id'`"
        )
    encoded = set()
    for message in messages:
        fields = dict(zip(message.__struct_fields__, message.__struct_encode_fields__, strict=True))
        if name not in fields:
            raise TypeError(
                f"{cls.__name__} is keyed by {name!r}, and its message {message.__name__} has no such field"
                f"{did_you_mean(name, fields)}"
            )
        if message.__struct_config__.array_like:
            raise TypeError(
                f"{cls.__name__} is keyed, so its message {message.__name__} cannot be array_like"
            )
        encoded.add(fields[name])
    if len(encoded) > 1:
        raise TypeError(f"{cls.__name__}'s messages encode {name!r} as {' and '.join(sorted(encoded))}")
    return encoded.pop() if encoded else name


def _concurrency(cls: type[Cell], state: type[State] | None) -> int:
    is_a_param = CONCURRENCY in cls.__struct_fields__
    if is_a_param:
        logger.warning("%s.concurrency is annotated, so it is a param, not a setting", cls.__name__)
    if (turns := cls.concurrency) is None or is_a_param:
        return KEYS_AT_ONCE if cls.keyed_by else 1
    if type(turns) is not int or not 1 <= turns <= MAX_CONCURRENCY:
        raise TypeError(
            f"{cls.__name__}.concurrency is a whole number from 1 to {MAX_CONCURRENCY:,}, not {turns!r:.80}"
        )
    if turns > 1 and state and not cls.keyed_by:
        raise TypeError(
            f"{cls.__name__} has concurrency = {turns} and the state {state.__name__}, which those turns "
            "would share; drop the state, or give each key its own with `keyed_by`"
        )
    return turns


def _rate_limit(cls: type[Cell]) -> tuple[int, float] | None:
    if "rate_limit" in cls.__struct_fields__:
        if any(x.name == "rate_limit" and isinstance(x.default, tuple) for x in structs.fields(cls)):
            raise TypeError(f"{cls.__name__}.rate_limit is annotated, which makes it a param, not a limit")
        return None
    match cls.rate_limit:
        case None:
            return None
        case (int(turns), int(seconds) | float(seconds)) if (
            1 <= turns <= _MAX_RATE and 0 < seconds < math.inf
        ):
            return turns, seconds
    raise TypeError(
        f"{cls.__name__}.rate_limit is up to {_MAX_RATE:,} turns and their seconds, as in `(600, 60)`; "
        f"not {cls.rate_limit!r:.80}"
    )


def _state_of(cls: type[Cell], states: set[type[State]]) -> type[State] | None:
    if len(states) > 1:
        names = " and ".join(sorted(state.__name__ for state in states))
        raise TypeError(f"{cls.__name__} has one state, but its handlers name {names}")
    for state in states:
        check_migrations(state.__name__, migrations_of(state), state)
        try:
            codec_of(state).store(state())
        except (TypeError, ValueError) as error:
            raise TypeError(f"every field of {state.__name__} needs a storable default: {error}") from error
        return state
    return None


def _is_subclass(candidate: object, base: type) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, base)
