"""`run_tools`: ask the model, run the tool that it chose, and repeat until it answers.

A step is named by its loop and its position there, not by the prompt. So a turn that has waited for days
replays the same calls after a deploy that changed the system prompt or a docstring.
"""

import hashlib
import inspect
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, Unpack, overload

from colony.llm.errors import check_range
from colony.llm.model import GenerationOptions
from colony.llm.request import MAX_TOOLS, ChatMessage, FunctionCall
from colony.llm.spec import ModelSpec
from colony.runtime.context import Context
from colony.runtime.run_step import step_key
from colony.tools.approval import Approval, ApprovalRequest, decide
from colony.tools.model_call import AnswerTool, Chooser, ModelCaller, ModelChoice, with_notes
from colony.tools.repeats import is_repeating, outcome_if_repeated
from colony.tools.results import BudgetSpent, Finished, ToolResult
from colony.tools.tool import Tool, ToolOutcome, clip, step_function, with_recorded_defaults

T = TypeVar("T")

# Each is a function or a `Tool`. `Any`, since mypy rejects a list of functions whose signatures differ.
Tools = Iterable[Any]

MAX_CALLS = 1000

_MAX_REASON_BYTES = 1000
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
    attempt. A later attempt finds its loop by `name`, or by the last of `messages` if it has no name.
    """
    check_range("max_calls", max_calls, 1, MAX_CALLS)
    check_range("token_budget", token_budget, 1, 1 << 62)
    if not (isinstance(model, ModelSpec) or callable(model)):
        raise TypeError(f"the model is {model!r:.80}; pass its ModelSpec")
    if not (on_result is None or callable(on_result)):
        raise TypeError(f"on_result is {on_result!r:.80}; pass a function")
    conversation = [ChatMessage("user", messages)] if isinstance(messages, str) else list(messages)
    if not (conversation and all(isinstance(message, ChatMessage) for message in conversation)):
        raise TypeError(f"messages is {messages!r:.80}; pass a str, or at least one ChatMessage(role, text)")
    answer_tool = AnswerTool(answer, stream=stream)
    named = _by_name(tools, answer_tool)
    caller, question = (
        ModelCaller(ctx, model, named, answer_tool, how),
        "" if name else conversation[-1].content,
    )
    with _reject_concurrent(ctx, name, question):
        loop_id = await ctx.step(f"tool loop {name}".strip(), _new_id, question)
        loop = _Loop(ctx, loop_id, caller, answer_tool, named, conversation, max_calls, token_budget)
        return await loop.run(on_result)


def _by_name(tools: Tools, answer_tool: AnswerTool) -> dict[str, Tool]:
    if not isinstance(tools, Iterable):
        raise TypeError(f"tools is {tools!r:.80}; pass a list of functions")
    named: dict[str, Tool] = {}
    for each in tools:
        tool = each if isinstance(each, Tool) else Tool(each)
        if tool.name in named or tool.name == answer_tool.spec.name:
            other = "two tools are" if tool.name in named else "a tool and the answer are both"
            raise ValueError(f"{other} named {tool.name}; rename one with Tool(function, name=...)")
        named[tool.name] = tool
    if len(named) >= MAX_TOOLS:
        raise ValueError(f"there are {len(named)} tools, and the limit is {MAX_TOOLS - 1}")
    return named


@contextmanager
def _reject_concurrent(ctx: Context[Any], name: str, question: str) -> Iterator[None]:
    """Identical loops replay their steps in order, so two concurrent ones could swap answers."""
    if (key := (id(ctx), name, question)) in _running:
        same = f"are both named {name!r}" if name else "end with the same message"
        raise ValueError(f"two tool loops that run at once {same}; give each its own name=")
    _running.add(key)
    try:
        yield
    finally:
        _running.remove(key)


async def _new_id(question: str) -> str:
    """`question` is only for the step's fingerprint, so that another question does not replay this loop."""
    return step_key()


def _storable_int(digits: str) -> int | str:
    """A message cannot hold an int of over 64 bits."""
    return int(digits) if len(digits) <= 20 and -(1 << 63) <= int(digits) < 1 << 64 else digits


class _Loop:
    def __init__(
        self,
        ctx: Context[Any],
        loop_id: str,
        caller: ModelCaller,
        answer_tool: AnswerTool,
        tools: dict[str, Tool],
        messages: list[ChatMessage],
        max_calls: int,
        token_budget: int,
    ) -> None:
        self._ctx, self._id, self._caller, self._answer_tool, self._tools = (
            ctx,
            loop_id,
            caller,
            answer_tool,
            tools,
        )
        self._max_calls, self._token_budget = max_calls, token_budget
        self._messages = messages
        self._errors: list[str] = []
        """The errors of the latest replies that made no call. They are not stored in the conversation."""
        self._history: list[ModelChoice] = []
        self._results: list[ToolResult] = []

    async def run(self, on_result: Callable[[ToolResult], object] | None) -> Finished[Any]:
        while True:
            try:
                choice = await self._ctx.step(f"model {len(self._history) + 1} {self._id}", self._choose)
            except BudgetSpent as error:
                error.results = list(self._results)  # A replayed error keeps only its plain attributes.
                raise
            self._history.append(choice)
            match choice:
                case ModelChoice("tool", call=FunctionCall() as call):
                    result = await self._run_tool(call, choice)
                    self._results.append(result)
                    self._append_result(
                        call, result.text if result.status == "done" else f"Error: {result.text}"
                    )
                    if on_result and inspect.isawaitable(pending := on_result(result)):
                        await pending
                case ModelChoice("answer"):
                    try:
                        value = self._answer_tool.read(choice.call.arguments) if choice.call else choice.text
                    except ValueError as error:  # Its class has changed since it was recorded.
                        self._append_error(choice.call, clip(str(error), _MAX_REASON_BYTES))
                    else:
                        return self._finish(value, choice)
                case ModelChoice("invalid"):
                    self._append_error(choice.call, choice.text)

    @property
    def _tokens(self) -> int:
        return sum(choice.tokens for choice in self._history)

    async def _choose(self) -> ModelChoice:
        """The budget is checked inside the step, so that recorded steps still replay after it is lowered."""
        calls, tokens = len(self._history), self._tokens
        if calls >= self._max_calls or tokens >= self._token_budget:
            spent = f"max_calls={self._max_calls}"
            spent = spent if calls >= self._max_calls else f"token_budget={self._token_budget}"
            fault = (
                f"; its last reply was not valid: {x.text}"
                if (x := self._history[-1]).kind == "invalid"
                else ""
            )
            raise BudgetSpent(f"the model gave no answer within {spent}{fault}")
        messages = with_notes(self._messages, self._errors)
        if any(choice.kind == "ready" for choice in self._history):
            return await self._caller.write(messages)
        # Prompts only grow, so this call and one more cost at least twice the last.
        room_for_two = not calls or tokens + 2 * self._history[-1].tokens <= self._token_budget
        last = calls + 1 == self._max_calls or not room_for_two or is_repeating(self._results)
        return await self._caller.choose(messages, last=last)

    async def _run_tool(self, call: FunctionCall, choice: ModelChoice) -> ToolResult:
        tool, arguments = self._tools.get(call.name), json.loads(choice.text, parse_int=_storable_int)
        if tool is None:
            skipped: ToolOutcome | None = ToolOutcome("failed", f"the tool {call.name} no longer exists")
        else:
            skipped = outcome_if_repeated(tool, arguments, self._results)
            if skipped is None and choice.needs_approval:
                skipped = await self._ask_approval(tool, call, arguments)

        async def not_run(_: str) -> ToolOutcome:
            assert skipped
            return skipped

        # One step for both, so that a call that has run or been refused stays so on every later attempt.
        function = (
            not_run if skipped or tool is None else step_function(with_recorded_defaults(tool, choice.text))
        )
        outcome = await self._ctx.step(
            f"{call.name} {len(self._history)} {self._id}", function, call.arguments
        )
        return ToolResult(call.name, arguments, outcome.status, outcome.text)

    async def _ask_approval(
        self, tool: Tool, call: FunctionCall, arguments: dict[str, Any]
    ) -> ToolOutcome | None:
        exact = json.dumps([self._id, len(self._history), call.name, call.arguments])
        request_id = hashlib.sha256(exact.encode()).hexdigest()[:32]
        request = ApprovalRequest(request_id, tool.name, arguments, self._ctx.path, self._ctx.key)
        # A deploy may have removed the tool's `approval`, but a pending refusal must still count.
        decision = await decide(self._ctx, tool.approval or Approval(), request)
        if decision is None:
            return ToolOutcome(
                "timed_out", "this needs a person's approval, which did not come. It was not done."
            )
        if not decision.approved:
            why = f"a person refused this. It was not done. {decision.reason}".strip()
            return ToolOutcome("refused", clip(why, _MAX_REASON_BYTES))
        return None

    def _append_result(self, call: FunctionCall, text: str) -> None:
        self._messages += ChatMessage("assistant", "", call), ChatMessage("tool", text, call)
        self._errors.clear()

    def _append_error(self, call: FunctionCall | None, why: str) -> None:
        if call:
            self._append_result(call, f"Error: the arguments are not valid: {why}")
        else:
            self._errors.append(f"Your reply was not valid: {why}")

    def _finish(self, value: object, choice: ModelChoice) -> Finished[Any]:
        text = value if self._answer_tool.is_text and isinstance(value, str) else None
        if text and self._answer_tool.is_streamed and not self._caller.streamed:
            self._ctx.stream(text)
        last = ChatMessage("assistant", text or (choice.call.arguments if choice.call else ""))
        messages = [*self._messages, last]
        return Finished(value, messages, self._results, len(self._history), self._tokens, choice.cut_short)
