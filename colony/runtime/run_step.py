"""`ctx.step`: run a function until it succeeds once, and replay its recorded result after that."""

import hashlib
import inspect
import sys
import typing
import uuid
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial, reduce
from typing import Any
from weakref import WeakKeyDictionary

import anyio.to_thread
from msgspec.structs import replace

from colony.codec import decoder, encode
from colony.ledger.call_records import StepRun
from colony.ledger.records import DeadLetterCode, StepKind, StepRecord, StepStatus
from colony.renames import old_names
from colony.runtime.call_replay import make_call
from colony.runtime.outgoing import checked_body
from colony.runtime.step_state_check import StateCheck
from colony.runtime.steps import StepLog, key_seed, running_step
from colony.runtime.turn import Turn
from colony.values import codec_of, fingerprint, under_every_name

_MAX_NAME_CHARACTERS = 256
_NO_SPAN = nullcontext()

_decode_result = decoder(tuple[str, bytes])
# Weak, because a function defined in a handler holds that turn's context and state.
_return_types: WeakKeyDictionary[Callable[..., Any], Any] = WeakKeyDictionary()


def step_key() -> str:
    """Inside a step's function, return a UUID that is the same on every attempt at that step.

    Give it to the service that the step calls as an idempotency key. That closes the one gap that a step
    has: a crash after the service has acted, and before the result is on disk.
    """
    try:
        message, step = running_step.get()
    except LookupError:
        raise LookupError("step_key() is for the function that ctx.step runs") from None
    # With the time, since another colony, or this one restored from a backup, uses the same ids.
    digest = hashlib.sha256(encode((message.at, message.id, step.number, step.name, key_seed(step)))).digest()
    return str(uuid.UUID(bytes=digest[:16], version=4))


async def run_step(
    turn: Turn,
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    check: StateCheck,
) -> Any:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= _MAX_NAME_CHARACTERS):
        raise ValueError(
            f"a step's name is 1 to {_MAX_NAME_CHARACTERS} printable characters, not {name!r:.80}"
        )
    if not callable(function):
        raise TypeError(f"ctx.step({name!r}, ...) takes a function and then its arguments; do not call it")
    name = str.__str__(name)  # A subclass, such as an enum's member, may not be storable.
    returns = _return_type(function)
    requests = under_every_name(partial(_fingerprint, name, function, args, kwargs))
    run = partial(_run, turn, name, requests, returns, function, args, kwargs, check)
    return await make_call(turn, (StepKind.STEP, name, requests[0]), run)


async def _run(
    turn: Turn,
    name: str,
    requests: list[bytes],
    returns: Any,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    check: StateCheck,
) -> Any:
    log, committer = turn.steps(), turn.services.committer
    step = log.claim(StepKind.STEP, name, lambda recorded: recorded.input in (*requests, None))
    request = (step and step.input) or requests[0]  # `step_key` is made from it, and must outlast a rename.
    if step is None and log.may_have_run(StepKind.STEP, name):
        why = f"an earlier attempt ran the step {name!r} with other arguments, and it may have taken effect"
        advice = (
            "if the code has changed, check what it did and retry with --forget; otherwise get what varies "
            "from a step too, and give steps that run in any order a name each"
        )
        raise turn.end_as_dead_letter(DeadLetterCode.STEP_MISMATCH, f"{why}; {advice}")
    step = step or log.new(StepKind.STEP, name, request)
    if step.status == StepStatus.DONE:
        log.runs.append(StepRun(name, turn.services.clock(), "replayed"))
    with turn.working():
        try:
            if step.status != StepStatus.DONE:
                await committer.begin_step(step := replace(step, status=StepStatus.STARTED, input=request))
                try:
                    result = await _call(turn, log, step, partial(function, *args, **kwargs), check)
                except Exception:  # Otherwise it was interrupted, and nobody knows how far it got.
                    if turn.emitted is not None:
                        log.save(replace(step, status=StepStatus.FAILED))
                    raise
                done = replace(step, status=StepStatus.DONE, result=_encode(turn, name, returns, result))
                if turn.emitted is not None or _is_still_wanted(log, step):
                    log.save(done)
                # A step with a new name at each attempt is not progress, or a poison message that makes such
                # steps would never be detected.
                if turn.services.crash_guard.one_at_a_time and log.has_caught_up:
                    turn.services.crash_guard.note_progress(turn.instance, turn.message.id)
                step = done
            await committer.flush()
        except BaseException:
            log.release(step)  # Even if done: the handler may be cancelled before it sees the result.
            raise
    return _decode(turn, step, returns)


def _is_still_wanted(log: StepLog, step: StepRecord) -> bool:
    """A thread can outlast its turn. A later attempt may have finished the step since, or the message."""
    now = log.current(step)
    return now is not None and now.status != StepStatus.DONE and replace(now, status=step.status) == step


async def _call(turn: Turn, log: StepLog, step: StepRecord, call: "partial[Any]", check: StateCheck) -> Any:
    token, tracing = running_step.set((turn.message, step)), turn.services.tracing
    log.runs.append(run := StepRun(step.name, turn.services.clock(), "interrupted"))
    began = turn.services.loop_time()
    try:
        with tracing.step(step.name, call.func) if tracing else _NO_SPAN:
            if inspect.iscoroutinefunction(call.func):
                result = call()
            elif turn.services.uses_threads:
                # In a list, since trio refuses a thread's function that returns a coroutine, as a lambda may.
                [result] = await anyio.to_thread.run_sync(lambda: [call()])
            else:
                result = check.call(call)
            result = await check.watched(result) if inspect.isawaitable(result) else result
            run.outcome = "done"
            return result
    except Exception as error:
        run.outcome, run.error = "failed", turn.error_text(error)
        raise
    finally:
        run.seconds = turn.services.loop_time() - began
        running_step.reset(token)


def _fingerprint(
    name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> bytes:
    bound: list[bytes] = []
    if isinstance(function, partial):
        for value in (*function.args, *sorted(function.keywords.items())):
            with suppress(TypeError):  # This is the way to pass a client or a connection.
                bound.append(fingerprint(value))
    try:
        return fingerprint((bound, args, kwargs) if bound or kwargs else (args,))
    except TypeError as error:
        advice = "bind arguments that are not plain values with functools.partial"
        raise TypeError(f"the arguments of the step {name!r} cannot be compared: {error}; {advice}") from None


def _return_type(function: Callable[..., Any]) -> Any:
    while isinstance(function, partial):
        function = function.func
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        return Any
    if function not in _return_types:
        _return_types[function] = _annotation(function)
    return _return_types[function]


def _annotation(function: Callable[..., Any]) -> Any:
    """Raises `TypeError`, before the function has done anything, for a result that could never be stored."""
    if not inspect.isfunction(function := inspect.unwrap(function)):
        return Any
    only_return = type("Holder", (), {"__annotations__": {"it": function.__annotations__.get("return", Any)}})
    try:
        returns = typing.get_type_hints(only_return, function.__globals__, function.__globals__)["it"]
    except NameError:  # It is imported only for type checkers.
        return Any
    if getattr(typing.get_origin(returns), "__name__", "") in ("Awaitable", "Coroutine"):
        returns = typing.get_args(returns)[-1]
    returns = Any if isinstance(returns, typing.TypeVar) else returns
    codec_of(returns)
    return returns


def _encode(turn: Turn, name: str, returns: Any, result: object) -> bytes:
    # With no annotation, as for a lambda or `uuid.uuid4`, the result's own class will have to do.
    cls = type(result)
    class_name = f"{cls.__module__}:{cls.__qualname__}" if returns is Any and result is not None else ""
    try:
        data = codec_of(_class_named(class_name) if class_name else returns).store(result)
        return encode((class_name, checked_body("result", data)))
    except (TypeError, ValueError) as error:
        hint = "; annotate what its function returns" if returns is Any else ""
        why = f"the step {name!r} has run, but its result cannot be recorded: {error}{hint}"
        raise turn.end_as_dead_letter(DeadLetterCode.HANDLER_FAILED, why) from error


def _decode(turn: Turn, step: StepRecord, returns: Any) -> Any:
    class_name, data = _decode_result(step.result or b"")
    try:
        return codec_of(_class_named(class_name) if class_name and returns is Any else returns).decode(data)
    except (TypeError, ValueError) as error:
        why = f"the recorded result of the step {step.name!r} is not what its function now returns: {error}"
        raise turn.end_as_dead_letter(DeadLetterCode.STEP_MISMATCH, why) from error


def _class_named(name: str) -> Any:
    """Look only among the modules that are loaded: stored data never causes an import."""
    module, _, qualified = name.partition(":")
    try:
        return reduce(getattr, qualified.split("."), sys.modules[module])
    except (KeyError, AttributeError):
        for member in vars(sys.modules[module]).values() if module in sys.modules else ():
            if isinstance(member, type) and qualified in old_names(member):
                return member
        raise TypeError(f"the class {qualified} cannot be found by its name") from None
