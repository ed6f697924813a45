"""`run_tools`: ask the model, run the tool that it chose, and go on until it answers.

A step is named by its loop and its place in it, and not by the prompt. So a turn that has waited for days
replays the same calls after a deploy that changed the system prompt or a docstring.
"""

import hashlib
import inspect
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, Unpack, overload

from colony.llm.calls import GenerationOptions
from colony.llm.errors import check_range
from colony.llm.request import MAX_TOOLS, ChatMessage, FunctionCall
from colony.llm.spec import ModelSpec
from colony.runtime.context import Context
from colony.runtime.run_step import step_key
from colony.tools.approval import Approval, ApprovalRequest, decide
from colony.tools.choice import Choice, Choices, Chooser, Ending, with_notes
from colony.tools.repeats import is_repeating, too_often
from colony.tools.results import BudgetSpent, Finished, ToolResult
from colony.tools.tool import Outcome, Tool, clip, step_function

T = TypeVar("T")

# Each is a function or a `Tool`. mypy takes a list of unlike functions for no list of callables.
Tools = Iterable[Any]

MAX_CALLS = 1000

_REASON_BYTES = 1000
_running: set[tuple[int, str, str]] = set()


@overload
async def run_tools(
    ctx: Context[Any],
    model: ModelSpec | Chooser,
    messages: str | Sequence[ChatMessage],
    tools: Tools,
    *,
    stream: bool = False,
    max_calls: int = ...,
    token_budget: int = ...,
    on_result: Callable[[ToolResult], object] | None = None,
    name: str = "",
    **how: Unpack[GenerationOptions],
) -> Finished[str]: ...


@overload
async def run_tools(
    ctx: Context[Any],
    model: ModelSpec | Chooser,
    messages: str | Sequence[ChatMessage],
    tools: Tools,
    answer: type[T],
    *,
    max_calls: int = ...,
    token_budget: int = ...,
    on_result: Callable[[ToolResult], object] | None = None,
    name: str = "",
    **how: Unpack[GenerationOptions],
) -> Finished[T]: ...


async def run_tools(
    ctx: Context[Any],
    model: ModelSpec | Chooser,
    messages: str | Sequence[ChatMessage],
    tools: Tools,
    answer: Any = str,
    *,
    stream: bool = False,
    max_calls: int = 10,
    token_budget: int = 100_000,
    on_result: Callable[[ToolResult], object] | None = None,
    name: str = "",
    **how: Unpack[GenerationOptions],
) -> Finished[Any]:
    """Let the model call `tools` until it gives an `answer`, or raise `BudgetSpent`.

    Each call of the model and of a tool is a step: once it has returned, no later attempt at the message
    makes it again. One that is cancelled or raises is made again, a tool with the same `step_key()`.

    A tool must not change state or rows, emit or schedule. Do that in `on_result`, which runs on every
    attempt. A later attempt finds its loop by `name`, or with none by the last of `messages`.
    """
    check_range("max_calls", max_calls, 1, MAX_CALLS)
    check_range("token_budget", token_budget, 1, 1 << 62)
    if not (isinstance(model, ModelSpec) or callable(model)):
        raise TypeError(f"the model is {model!r:.80}; pass its ModelSpec")
    if not (on_result is None or callable(on_result)):
        raise TypeError(f"on_result is {on_result!r:.80}; pass a function")
    said = [ChatMessage("user", messages)] if isinstance(messages, str) else list(messages)
    if not (said and all(isinstance(message, ChatMessage) for message in said)):
        raise TypeError(f"messages is {messages!r:.80}; pass a str, or at least one ChatMessage(role, text)")
    ending = Ending(answer, stream=stream)
    named = _by_name(tools, ending)
    choices, question = Choices(ctx, model, named, ending, how), "" if name else said[-1].content
    with _alone(ctx, name, question):
        loop_id = await ctx.step(f"tool loop {name}".strip(), _new_id, question)
        loop = _Loop(ctx, loop_id, choices, ending, named, said, max_calls, token_budget)
        return await loop.run(on_result)


def _by_name(tools: Tools, ending: Ending) -> dict[str, Tool]:
    if not isinstance(tools, Iterable):
        raise TypeError(f"tools is {tools!r:.80}; pass a list of functions")
    named: dict[str, Tool] = {}
    for each in tools:
        tool = each if isinstance(each, Tool) else Tool(each)
        if tool.name in named or tool.name == ending.spec.name:
            other = "two tools are" if tool.name in named else "a tool and the answer are both"
            raise ValueError(f"{other} named {tool.name}; rename one with Tool(function, name=...)")
        named[tool.name] = tool
    if len(named) >= MAX_TOOLS:
        raise ValueError(f"there are {len(named)} tools, and the limit is {MAX_TOOLS - 1}")
    return named


@contextmanager
def _alone(ctx: Context[Any], name: str, question: str) -> Iterator[None]:
    """Equal loops match their records in order, so two that race could get each other's answers."""
    if (key := (id(ctx), name, question)) in _running:
        same = f"are both named {name!r}" if name else "end with the same message"
        raise ValueError(f"two tool loops that run at once {same}; give each its own name=")
    _running.add(key)
    try:
        yield
    finally:
        _running.remove(key)


async def _new_id(question: str) -> str:
    """The question is there to be compared: another one must not get these answers."""
    return step_key()


def _storable_int(digits: str) -> int | str:
    """A message cannot hold an int of over 64 bits."""
    return int(digits) if len(digits) <= 20 and -(1 << 63) <= int(digits) < 1 << 64 else digits


class _Loop:
    def __init__(
        self,
        ctx: Context[Any],
        loop_id: str,
        choices: Choices,
        ending: Ending,
        tools: dict[str, Tool],
        messages: list[ChatMessage],
        max_calls: int,
        token_budget: int,
    ) -> None:
        self._ctx, self._id, self._choices, self._ending, self._tools = ctx, loop_id, choices, ending, tools
        self._max_calls, self._token_budget = max_calls, token_budget
        self._messages = messages
        self._faults: list[str] = []
        """What was wrong with the latest replies, which made no call. These stay out of the conversation."""
        self._made: list[Choice] = []
        self._results: list[ToolResult] = []

    async def run(self, on_result: Callable[[ToolResult], object] | None) -> Finished[Any]:
        while True:
            try:
                choice = await self._ctx.step(f"model {len(self._made) + 1} {self._id}", self._choose)
            except BudgetSpent as error:
                error.results = list(self._results)  # One that is replayed has only its plain attributes.
                raise
            self._made.append(choice)
            match choice:
                case Choice("tool", call=FunctionCall() as call):
                    result = await self._use(call, choice)
                    self._results.append(result)
                    self._tell(call, result.text if result.status == "done" else f"Error: {result.text}")
                    if on_result and inspect.isawaitable(pending := on_result(result)):
                        await pending
                case Choice("answer"):
                    try:
                        value = self._ending.read(choice.call.arguments) if choice.call else choice.text
                    except ValueError as error:  # Its class has changed since it was recorded.
                        self._correct(choice.call, clip(str(error), _REASON_BYTES))
                    else:
                        return self._finish(value, choice)
                case Choice("invalid"):
                    self._correct(choice.call, choice.text)

    @property
    def _tokens(self) -> int:
        return sum(choice.tokens for choice in self._made)

    async def _choose(self) -> Choice:
        """The budget is checked inside the step, so that a lower one still replays what is on record."""
        calls, tokens = len(self._made), self._tokens
        if calls >= self._max_calls or tokens >= self._token_budget:
            spent = f"max_calls={self._max_calls}"
            spent = spent if calls >= self._max_calls else f"token_budget={self._token_budget}"
            fault = (
                f"; its last reply was not valid: {x.text}" if (x := self._made[-1]).kind == "invalid" else ""
            )
            raise BudgetSpent(f"the model gave no answer within {spent}{fault}")
        messages = with_notes(self._messages, self._faults)
        if any(choice.kind == "ready" for choice in self._made):
            return await self._choices.write(messages)
        # Prompts only grow, so this call and one more cost at least twice the last.
        room_for_two = not calls or tokens + 2 * self._made[-1].tokens <= self._token_budget
        last = calls + 1 == self._max_calls or not room_for_two or is_repeating(self._results)
        return await self._choices.choose(messages, last=last)

    async def _use(self, call: FunctionCall, choice: Choice) -> ToolResult:
        tool, arguments = self._tools.get(call.name), json.loads(choice.text, parse_int=_storable_int)
        if tool is None:
            hindrance: Outcome | None = Outcome("failed", f"the tool {call.name} no longer exists")
        else:
            hindrance = too_often(tool, arguments, self._results)
            if hindrance is None and choice.needs_approval:
                hindrance = await self._unapproved(tool, call, arguments)

        async def not_run(_: str) -> Outcome:
            assert hindrance
            return hindrance

        # One step for both, so that a call that has run or been refused stays so on every later attempt.
        function = not_run if hindrance or tool is None else step_function(tool)
        outcome = await self._ctx.step(f"{call.name} {len(self._made)} {self._id}", function, call.arguments)
        return ToolResult(call.name, arguments, outcome.status, outcome.text)

    async def _unapproved(self, tool: Tool, call: FunctionCall, arguments: dict[str, Any]) -> Outcome | None:
        exact = json.dumps([self._id, len(self._made), call.name, call.arguments])
        request_id = hashlib.sha256(exact.encode()).hexdigest()[:32]
        request = ApprovalRequest(request_id, tool.name, arguments, self._ctx.path, self._ctx.key)
        # The tool may have lost its approval in a deploy, while a person's refusal is on its way.
        decision = await decide(self._ctx, tool.approval or Approval(), request)
        if decision is None:
            return Outcome(
                "timed_out", "this needs a person's approval, which did not come. It was not done."
            )
        if not decision.approved:
            said = f"a person refused this. It was not done. {decision.reason}".strip()
            return Outcome("refused", clip(said, _REASON_BYTES))
        return None

    def _tell(self, call: FunctionCall, text: str) -> None:
        self._messages += ChatMessage("assistant", "", call), ChatMessage("tool", text, call)
        self._faults.clear()

    def _correct(self, call: FunctionCall | None, why: str) -> None:
        if call:
            self._tell(call, f"Error: the arguments are not valid: {why}")
        else:
            self._faults.append(f"Your reply was not valid: {why}")

    def _finish(self, value: object, choice: Choice) -> Finished[Any]:
        text = value if self._ending.is_text and isinstance(value, str) else None
        if text and self._ending.is_streamed and not self._choices.streamed:
            self._ctx.stream(text)
        said = ChatMessage("assistant", text or (choice.call.arguments if choice.call else ""))
        messages = [*self._messages, said]
        return Finished(value, messages, self._results, len(self._made), self._tokens, choice.cut_short)
