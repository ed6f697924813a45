"""Letters: numbering them, putting them on record and in mailboxes, and burying those that go nowhere.

Nothing here awaits, so whatever one call does lands in one commit.
"""

from collections.abc import Callable
from typing import Any

from colony.codec import encode
from colony.graph import Graph
from colony.ledger.journal import Journal
from colony.ledger.records import NOBODY, OVERHEAD, Dead, Letter
from colony.messages import MAX_HEADER_BYTES, MAX_MESSAGE_BYTES, Headers, Message
from colony.runtime import routing
from colony.runtime.actor import MAILBOX_WEIGHT, Actor
from colony.runtime.routing import BadCondition, HeaderDict, Step

_MAX_ROUTES_KEPT = 250_000

Emission = tuple[str, bytes, HeaderDict, HeaderDict]
"""A route, a body, and the `context` and `hop` headers."""


def body_of(message: Message) -> bytes:
    if not isinstance(message, Message):
        raise TypeError(f"a message is an instance of a subclass of colony.Message, not {message!r:.80}")
    body = encode(message)
    if len(body) > MAX_MESSAGE_BYTES:
        raise _too_large(type(message).__name__, body)
    return body


def plain_body(route: str, fields: dict[str, Any]) -> bytes:
    if not (isinstance(route, str) and route.isidentifier() and len(route) <= 128):
        raise ValueError(f"a message's type is a name such as Tick, not {route!r:.80}")
    if not isinstance(fields, dict):
        raise TypeError(f"the fields of a {route} are a dict, not {fields!r:.80}")
    body = encode(fields)
    if len(body) > MAX_MESSAGE_BYTES:
        raise _too_large(route, body)
    return body


def _too_large(route: str, body: bytes) -> ValueError:
    limit = f"the limit is {MAX_MESSAGE_BYTES:,}; keep large data in a table or a file"
    return ValueError(f"this {route} takes {len(body):,} bytes and {limit}")


def checked_headers(headers: Headers | None) -> HeaderDict:
    if not headers:
        return None
    for name, value in headers.items():
        if not isinstance(name, str) or not isinstance(value, str | int | float):
            raise TypeError(f"a header is a str with a str, int, float or bool, not {name!r}: {value!r:.80}")
    if len(encode(dict(headers))) > MAX_HEADER_BYTES:
        raise ValueError(f"headers may take at most {MAX_HEADER_BYTES:,} bytes")
    return dict(headers)


class Post:
    def __init__(
        self,
        journal: Journal,
        graph: Graph,
        actors: dict[int, Actor],
        wake: Callable[[Actor], None],
        clock: Callable[[], float],
        ttl: int,
    ) -> None:
        self._journal = journal
        self._graph = graph
        self._actors = actors
        self._wake = wake
        self._clock = clock
        self._ttl = ttl
        self._routes: dict[tuple[str, str, bool], tuple[Step, ...]] = {}
        self._direct: dict[tuple[str, str], list[Actor]] = {}
        """The routes on which nothing depends on the message."""

    def forget_routes(self) -> None:
        self._routes, self._direct = {}, {}

    def letter(
        self,
        cause: Letter | None,
        sender: str | None,
        to: Actor | str,
        emission: Emission,
        at: float | None = None,
    ) -> Letter:
        """Put a new letter on record. With no cause it begins a trace. The caller delivers or buries it."""
        journal = self._journal
        journal.last_id = number = journal.last_id + 1
        target, cell = (to, NOBODY) if isinstance(to, str) else (to.path, to.id)
        trace, parent, ttl = (cause.trace, cause.id, cause.ttl - 1) if cause else (number, None, self._ttl)
        route, body, context, hop = emission
        if at is None:
            at = self._clock()
        letter = Letter(number, trace, parent, at, sender, target, cell, ttl, route, body, context, hop)
        batch = journal.batch
        batch.letters.append(letter)
        batch.weight += OVERHEAD + len(body)
        if journal.asleep:
            journal.nudge()
        return letter

    def deliver(self, letter: Letter, to: Actor) -> None:
        if letter.ttl <= 0:
            self.bury(letter, Dead.TTL_EXPIRED, self.ttl_detail)
            return
        self._journal.batch.waiting[letter.id] = letter
        if to.overflow or to.mailbox_weight >= MAILBOX_WEIGHT:
            to.overflow += OVERHEAD + len(letter.body)
        else:
            to.mailbox.append(letter)
            to.mailbox_weight += OVERHEAD + len(letter.body)
        if not to.busy:
            self._wake(to)

    @property
    def ttl_detail(self) -> str:
        return f"the trace used up its {self._ttl} hops; if that is meant, raise open_colony(ttl=)"

    def bury(self, letter: Letter, code: Dead, detail: str) -> None:
        self._journal.edit().bury(letter, self._clock(), code, detail)

    def send_self(self, actor: Actor, route: str, body: bytes) -> None:
        """Begin a trace with a letter from a cell to itself."""
        self.deliver(self.letter(None, actor.path, actor, (route, body, None, None)), actor)

    def emit(self, cause: Letter, sender: str, emitted: list[Emission], at: float) -> None:
        """Send a turn's emissions along its cell's edges. The turn has woken the journal already."""
        journal = self._journal
        batch = journal.batch
        for route, body, context, hop in emitted:
            direct = self._direct.get((sender, route))
            if direct is None or cause.ttl <= 1:
                self.route(cause, sender, (route, body, context, hop), at)
                continue
            # `letter` and `deliver` in one. Most hops come this way, and the calls cost a tenth of one.
            weight, ttl = OVERHEAD + len(body), cause.ttl - 1
            for to in direct:
                journal.last_id = number = journal.last_id + 1
                batch.waiting[number] = letter = Letter(
                    number, cause.trace, cause.id, at, sender, to.path, to.id, ttl, route, body, context, hop
                )
                batch.letters.append(letter)
                batch.weight += weight
                if to.overflow or to.mailbox_weight >= MAILBOX_WEIGHT:
                    to.overflow += weight
                else:
                    to.mailbox.append(letter)
                    to.mailbox_weight += weight
                if not to.busy:
                    self._wake(to)

    def route(self, cause: Letter, sender: str | None, emission: Emission, at: float, hive: str = "") -> None:
        """Send an emission along its sender's edges, or along the edges that lead into `hive`."""
        key = hive or sender or "", emission[0], bool(hive)
        steps = self._steps(*key)
        route, body, context, hop = emission
        found = False
        for outcome in routing.Walk(cause.trace, route, body).follow(steps, context, hop):
            found = True
            if isinstance(outcome, BadCondition):
                self.bury(self.letter(cause, sender, "", emission, at), Dead.CONDITION_FAILED, outcome.detail)
            else:
                actor = self._actors[outcome.cell]
                self.deliver(
                    self.letter(cause, sender, actor, (route, body, outcome.context, outcome.hop), at), actor
                )
        if not found:
            why = f"let this {route} through" if steps else f"leads to a cell that handles {route}"
            self.bury(
                self.letter(cause, sender, "", emission, at), Dead.NO_ROUTE, f"no edge from {key[0]} {why}"
            )

    def reach(self, sender: str, route: str, emission: Emission | None = None) -> list[Actor]:
        """Return the cells that this emission would get to, or with none that any of its type could."""
        steps = self._steps(sender, route, False)
        if emission is None:
            return [self._actors[cell] for cell in routing.ends(steps)]
        outcomes = routing.Walk(self._journal.last_id, route, emission[1]).follow(steps, *emission[2:])
        return [self._actors[each.cell] for each in outcomes if not isinstance(each, BadCondition)]

    def _steps(self, path: str, route: str, inward: bool) -> tuple[Step, ...]:
        if steps := self._routes.get((path, route, inward)):
            return steps
        steps = routing.plan(self._graph, path, route, inward=inward)
        if len(self._routes) >= _MAX_ROUTES_KEPT:  # Senders choose their messages' types freely.
            self.forget_routes()
        self._routes[path, route, inward] = steps
        if not inward and (cells := routing.unconditional(steps)):
            self._direct[path, route] = [self._actors[cell] for cell in cells]
        return steps
