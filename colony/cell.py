"""The base class of cells, and the decorators for their methods."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, dataclass_transform

from msgspec import Struct, field

from colony.llm import ModelSpec
from colony.messages import Message
from colony.retry import Supervision
from colony.tables import Table

MethodT = TypeVar("MethodT", bound=Callable[..., Awaitable[Any]])

ROLE = "__colony_role__"
REHEARSABLE = "__colony_rehearsable__"

if TYPE_CHECKING:

    @dataclass_transform(frozen_default=True, field_specifiers=(field,))
    class _Params(Struct, frozen=True): ...

else:

    class _Params(Struct, frozen=True, forbid_unknown_fields=True):
        pass


class Cell(_Params):
    """An actor. Its fields are its params, frozen; what changes lives in `ctx.state` and in tables.

    A `ValueError` raised in `__post_init__` makes the door refuse the params with that message.
    """

    renamed_from: ClassVar[tuple[str, ...]] = ()
    """The type's earlier names. Stored cells of those types are loaded as this type, with all their data."""

    emits: ClassVar[tuple[type[Message], ...]] = ()
    """The message types that `ctx.emit` takes. `Message` itself stands for every type."""

    awaits: ClassVar[tuple[type[Message], ...]] = ()
    """The message types that `ctx.wait_for` may receive. One that comes early is kept for it."""

    keyed_by: ClassVar[str | None] = None
    """A field of its messages. Each value has its own state, mail, timers and rows."""

    concurrency: ClassVar[int | None] = None
    """How many turns may run at once: for a cell with no state, or across keys. By default 1, or 256 keys."""

    rate_limit: ClassVar[tuple[int, float] | None] = None
    """At most so many turns start within so many seconds, as in `(600, 60)`."""

    tunable: ClassVar[tuple[str, ...]] = ()
    """The params that another cell may change with `ctx.tune`. The setting `concurrency` may be one."""

    supervision: ClassVar[Supervision] = Supervision()

    guarded: ClassVar[bool] = False
    """Whether only the operator may create, change, seed or rewire the cell; never a submitted diff."""

    touches_host: ClassVar[bool] = False
    """Whether its params choose a command to run, a file to use or a host to call.

    Submitting such a cell counts as writing code, and needs the capability `code.author`.
    """

    def seedable(self) -> Sequence[Table[Any]] | None:
        """Return the tables that seed files and `seed_rows` may fill, or None if the cell is no store."""
        return None

    def models(self) -> Sequence[ModelSpec]:
        """Return the models that the cell will ask `ctx.model` for, so that the door can check them."""
        return ()

    def addressees(self) -> Sequence[str]:
        """Return the paths of cells that its params name, so that a misspelt one gets a warning."""
        return ()


def handler(method: MethodT) -> MethodT:
    """Mark `async def name(self, message: SomeMessage[, ctx: Context[SomeState]])` as that type's handler.

    A handler of `Message` itself takes every type that has no other. A handler whose name starts with an
    underscore is private: no edge carries its message, so that only the cell itself can send it.
    """
    setattr(method, ROLE, "handler")
    return method


def rehearsable(method: MethodT) -> MethodT:
    """Let `ctx.rehearse` run this handler again on a recorded message. It goes above or below `@handler`.

    The author promises that the handler acts on the world only through `ctx`. Colony cannot check that.
    """
    setattr(method, REHEARSABLE, True)
    return method


def background(method: MethodT) -> MethodT:
    """Mark `async def name(self, me: Ref[ThisCell])` as a task that runs for as long as the cell does.

    It has no state and cannot emit: it tells or asks its own cell, which begins a new trace. If it raises it
    is run again, with backoff. It is cancelled when the cell is removed or replaced, and at shutdown.
    """
    setattr(method, ROLE, "background")
    return method
