"""Ask a person to approve a tool call, and wait for the decision."""

import inspect
import json
import math
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from colony.codec import from_plain
from colony.ledger.approval_questions import CallQuestion
from colony.messages import Message
from colony.runtime.context import Context
from colony.runtime.outgoing import outgoing
from colony.runtime.run_wait import AnswerTo
from colony.tools.parameters import open_parameters
from colony.words import did_you_mean


class ApprovalRequest(Message):
    """A call that waits for a `Decision`."""

    id: str
    """Identifies this one call, with exactly these arguments."""
    tool: str
    arguments: dict[str, Any]
    path: str
    """The path of the waiting cell."""
    key: str
    """The key of that cell's instance, or "" if it is not keyed."""


class Decision(Message, kw_only=True):
    """A person's answer to an `ApprovalRequest`. For a keyed cell, subclass it to add the key's field."""

    request: str
    """The request's `id`."""
    approved: bool
    reason: str = ""
    """The model is told why a call was refused."""


class Approval(Struct, frozen=True):
    """When a tool needs a person's approval, and how that person is asked."""

    decision: type[Decision] = Decision
    """The message that answers. It must be in the cell's `awaits`."""
    when: Callable[..., bool | Awaitable[bool]] | None = None
    """Gets the arguments that it names, as in `lambda cents: cents > 100`. If None, every call waits."""
    notify: Callable[[ApprovalRequest], object] | None = None
    """Runs as a step. If None, the request is emitted, and must be in the cell's `emits`."""
    timeout: float = 7 * 86400.0

    def __post_init__(self) -> None:
        if not (isinstance(self.decision, type) and issubclass(self.decision, Decision)):
            raise TypeError(f"decision is {self.decision!r:.80}; pass Decision or a subclass of it")
        for name in "when", "notify":
            if not ((given := getattr(self, name)) is None or callable(given)):
                raise TypeError(f"{name} is {given!r:.80}; pass a function")
        if not (isinstance(self.timeout, int | float) and 0 < self.timeout < math.inf):
            raise ValueError(f"timeout is {self.timeout!r:.80}; it must be a number of seconds above 0")


def check_condition(approval: Approval, tool: str, arguments: Collection[str]) -> None:
    for x in open_parameters(approval.when) if approval.when else ():
        if x.name not in arguments and x.default is x.empty and x.kind != x.VAR_KEYWORD:
            hint = did_you_mean(x.name, arguments)
            raise TypeError(f"`when` takes {x.name}, which the model does not give the tool {tool}{hint}")


async def is_needed(approval: Approval | None, arguments: dict[str, Any]) -> bool:
    if approval is None or approval.when is None:
        return approval is not None
    wanted = open_parameters(approval.when)
    if all(x.kind != x.VAR_KEYWORD for x in wanted):
        arguments = {x.name: arguments[x.name] for x in wanted if x.name in arguments}
    needed = approval.when(**arguments)
    return bool(await needed if inspect.isawaitable(needed) else needed)


async def decide(ctx: Context[Any], approval: Approval, request: ApprovalRequest) -> Decision | None:
    """Send the request and wait for the decision. Return None on timeout."""
    if (notify := approval.notify) is None:
        ctx.emit(request)
    else:
        # A lambda, so that a replay compares no arguments. A sync `notify` runs in a thread.
        await ctx.step(f"notify {request.id}", lambda: _without_result(notify(request)))
    answer = AnswerTo(lambda x: x.request == request.id, partial(_question, approval.decision, request))
    try:
        return await ctx.wait_for(approval.decision, timeout=approval.timeout, where=answer)
    except TimeoutError:
        return None


def _question(decision: type[Decision], request: ApprovalRequest, keyed_by: str | None) -> CallQuestion:
    name = decision.__name__
    asked = partial(CallQuestion, request.id, request.tool, json.dumps(request.arguments), name)
    try:
        extra_fields = [x for x in msgspec.structs.fields(decision) if x.name not in ("request", "approved")]
        if missing := [x.name for x in extra_fields if x.required and x.encode_name != keyed_by]:
            return asked(obstacle=f"a {name} needs {' and '.join(missing)} as well")
        key = {
            x.name: msgspec.convert(request.key, x.type, strict=False, dec_hook=from_plain)
            for x in extra_fields
            if x.encode_name == keyed_by
        }
        yes, no = (outgoing(decision(request=request.id, approved=x, **key))[2] for x in (True, False))
    except Exception as error:  # A message's own `__post_init__` may raise anything.
        return asked(obstacle=f"a {name} cannot be built from only a yes or a no: {error!r:.200}")
    return asked(yes, no)


async def _without_result(result: object) -> None:
    """Discard the result of `notify`, since a step may be unable to store it."""
    if inspect.isawaitable(result):
        await result
