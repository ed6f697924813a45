"""One turn of the ego: perceive, think, act, remember.

`run_tools` records each choice and each result, so a retried turn takes the same path and calls no tool
twice. A replay skips `_choose` and `_perform`, so only `_on_result` may change state.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cells.agent.memory.cell import Recall
from cells.agent.memory.threads import Source
from cells.agent.mind import prompts, turn_context
from cells.agent.mind.memory_view import MemoryView
from cells.agent.mind.prompts import NOTE, NOTIFY, REPLY, SEARCH, SLEEP, user
from cells.agent.mind.provenance import ShownText, caveat, quoted, source_of, with_call
from cells.agent.mind.repetition import MAX_PAST_ACTIONS, is_repetition, past_action, times_done
from cells.agent.mind.reply import write_reply
from cells.agent.mind.state import EgoState
from cells.agent.mind.thinker import CannotThink, ReplyStyle, ThinkRefusal, think
from cells.agent.mind.turn_context import RECALLED, SHOWN, TurnKnowledge
from cells.agent.tools import Toolbox
from cells.alerts.messages import Flag, Quote
from cells.alerts.redaction import redact
from cells.text import ago, clip, moment, one_line, weigh
from cells.toolbox.messages import MAX_RESULT_BYTES, CallTool, Outcome, ToolboxEntry
from colony import Context, Undeliverable
from colony.llm import ChatMessage, FunctionCall, Reply, Usage
from colony.tools import BudgetSpent, Tool, ToolResult, run_tools

NOTHING_SAID = "(The model said nothing.)"
_RESULT_BYTES = 1400
_MAX_READ_AGAIN = 3
_ACTION_TOKENS, _THOUGHT_TOKENS = 700, 80
_NO_TOKEN_LIMIT = 1 << 62


class OfferedTool(NamedTuple):
    cell: str
    spec: ToolboxEntry
    """With the name that its cell uses."""
    defaults: dict[str, Any]
    read_only: bool


class EpisodeConfig(NamedTuple):
    thinker: str
    memory: str
    preamble: list[ChatMessage]
    tools: dict[str, OfferedTool]
    """By the name that the model uses."""
    context: int
    steps: int
    tool_seconds: float
    threads: int = SHOWN
    """How many of the recalled threads a prompt shows."""


class Action(Struct, frozen=True):
    tool: str
    arguments: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.tool}({', '.join(f'{name}={value}' for name, value in self.arguments.items())})"

    def text(self, name: str = "text") -> str:
        return str(self.arguments.get(name, ""))

    def words(self) -> str:
        return " ".join(map(str, self.arguments.values()))


class MemorySearchResult(Outcome, frozen=True):
    """The result of a memory search."""

    sources: tuple[Source, ...] = ()


class Episode:
    def __init__(
        self,
        setting: EpisodeConfig,
        ctx: Context[EgoState],
        *,
        for_a_person: bool = False,
        foreign: bool = False,
    ) -> None:
        self.repeated = False
        self.recall_trouble: str | None = None
        self.view = MemoryView(ctx, setting.memory, trusted=not foreign)
        self._setting, self._ctx, self._state = setting, ctx, ctx.state
        self._past = self.view.reads(ctx.state)
        self._for_a_person = for_a_person
        self._final_tool = REPLY if for_a_person else SLEEP
        offered = [replace(tool.spec, name=name) for name, tool in setting.tools.items()]
        offered += [SEARCH] if for_a_person else [SEARCH, NOTE, NOTIFY]
        self._offered = {spec.name: spec for spec in offered}
        self._messages: list[ChatMessage] = []
        self._prompt: list[ChatMessage] = []
        self._done: list[Action] = []
        self._found = TurnKnowledge()
        self._placeholders: dict[int, ChatMessage] = {}
        """By message index, the placeholders that later turns see instead of this turn's results."""

    async def perceive(self, label: str, text: str) -> None:
        asked, state, thought_at = self._for_a_person, self._state, self._past.thought_at
        found = await self.view.recall(Recall(text[:4000], RECALLED, asked, asked))
        if not (found.threads or asked):
            found = await self.view.recall(Recall(limit=3))
        now = self._found.now = found.now  # A replay gets the same value, unlike from the clock.
        self.recall_trouble = found.trouble
        lines = [] if asked else [f"It is {moment(now)}."]
        if thought_at is not None and thought_at < state.launched:
            lines.append(f"You were relaunched {ago(state.launched, now)}.")
        if thought_at is not None and (thought_at < state.launched or now - thought_at >= 3600):
            lines.append(f"All above is from {ago(thought_at, now)} or earlier.")
        if state.unread:
            lines.append(f"While you could not think, {state.unread} things went unread.")
        self._found.times, self._found.threads = lines, found.threads
        threads = turn_context.for_choosing(found.threads, self._setting.tools, self._past)
        lines = [*lines, *prompts.memories(threads[: self._setting.threads], now)]
        self._add(user("\n".join([*lines, f"{label}: {clip(text, self._setting.context // 4)}"])))

    async def reflect(self, prompt: str = prompts.REFLECT) -> None:
        """Let the model think in plain text. It gets no tools, and its output is never parsed as a call."""
        self._add(user(f"{self._messages.pop().content}\n{prompt}"))
        thought = await self._think(_THOUGHT_TOKENS, None)
        self._add(ChatMessage("assistant", clip(thought, 500) or "Nothing."), user(prompts.ACT))

    async def act(self) -> Action:
        """Call tools until the model ends its turn or has no steps left. Return the `reply` or `sleep`."""
        tools = [
            Tool(
                partial(self._perform, name),
                name=name,
                schema=spec.schema,
                max_result_bytes=MAX_RESULT_BYTES,
                repeatable=name in self._setting.tools and self._setting.tools[name].read_only,
            )
            for name, spec in self._offered.items()
        ]
        try:
            finished = await run_tools(
                self._ctx,
                self._choose,
                self._prompt,
                tools,
                max_calls=self._setting.steps + 1,
                token_budget=_NO_TOKEN_LIMIT,  # The thinker enforces the budget.
                on_result=self._on_result,
                name="act",
            )
        except BudgetSpent as error:
            raise CannotThink(ThinkRefusal("model", str(error))) from None
        action = msgspec.json.decode(finished.value, type=Action)
        self._messages = [self._placeholders.get(place, x) for place, x in enumerate(self._messages)]
        self._messages.append(prompts.call(action.tool, action.arguments))
        for past in self.view.writes(self._state):
            past.history.append(self._messages)
            past.thought_at = self._found.now
            prompts.fit(past.history, [], self._room)
        self._state.unread = 0
        return action

    async def read_again(self) -> None:
        """Repeat each read-only call that the reply may depend on. A small model rarely does so itself."""
        shown = self._found.threads[: self._setting.threads]
        earlier, due = turn_context.sources_referred_to(shown, self._past), dict[str, Action]()
        for source in earlier:
            tool, last = self._setting.tools.get(source.tool), self._past.calls.get(source.call)
            if tool and tool.read_only and last and last.arguments is not None:
                due[source.call] = Action(source.tool, last.arguments)
        for call in [call for call in due if call not in self._found.called][:_MAX_READ_AGAIN]:
            action = due[call]
            done = await self._ctx.step(f"read again {call}", self._perform, action.tool, **action.arguments)
            source = await self._record_call(action, outcome := msgspec.json.decode(done, type=Outcome))
            if any(other.call == call and other != source for other in earlier):
                self._found.read_again.append(
                    ShownText(f"{self._heading(str(action), outcome)}:\n{outcome.text}", [source])
                )

    async def speak(self, persona: str, style: ReplyStyle, question: str) -> str:
        setting, found = self._setting, self._found
        said, trusted, sources = await write_reply(
            self.view, setting.thinker, persona, style, question, found, setting.context
        )
        answer = said or NOTHING_SAID
        # Topics are short, so a long message goes into the thread's text too.
        told = f"I was told: {one_line(question, 400)} " if weigh(question) > 100 else ""
        if trusted and not sources:
            self._messages[-1] = prompts.call(REPLY.name, {"said": clip(said, 600)})
        kept = turn_context.ANSWERED + answer if trusted else "I answered from my notes."
        await self.view.remember(question, told + kept, "episode", (), sources if trusted else ())
        return answer + caveat(
            [x for x in sources if x.call not in found.called], self._past.calls, found.now
        )

    @property
    def _room(self) -> int:
        return self._setting.context - prompts.size_of(self._setting.preamble)

    def _add(self, *messages: ChatMessage) -> None:
        self._messages += messages
        self._prompt = [*self._setting.preamble, *prompts.fit(self._past.history, self._messages, self._room)]

    async def _think(self, max_tokens: int, schema: dict[str, Any] | None) -> str:
        thinker, lane = self._setting.thinker, "" if self.view.trusted else "news"
        return await think(
            self._ctx, thinker, self._prompt, max_tokens, schema, for_a_person=self._for_a_person, lane=lane
        )

    async def _choose(self, _: Sequence[ChatMessage], tools: Sequence[Tool]) -> Reply[FunctionCall | str]:
        """Use the episode's own prompt, which includes its reflections and is cut to fit `context`."""
        action = await self._one_of([self._offered[x.name] for x in tools if x.name in self._offered])
        if self._has_done(action):  # It has the result already, and would only loop.
            action = await self._one_of([])
        if action.tool == self._final_tool.name:
            return Reply(msgspec.json.encode(action).decode(), Usage())
        return Reply(FunctionCall(action.tool, msgspec.json.encode(action.arguments).decode()), Usage())

    def _has_done(self, action: Action) -> bool:
        """A read-only call may be repeated after another call, which may have changed something."""
        tool = self._setting.tools.get(action.tool)
        if tool and tool.read_only:
            return [action] == [x for x in self._done if x.tool in self._setting.tools][-1:]
        return action in self._done

    async def _one_of(self, tools: Sequence[ToolboxEntry]) -> Action:
        answer = await self._think(_ACTION_TOKENS, prompts.choice_of([*tools, self._final_tool]))
        try:
            return msgspec.json.decode(answer, type=Action)
        except msgspec.DecodeError as error:
            raise CannotThink(ThinkRefusal("model", f"the model's answer is no tool call: {error}")) from None

    async def _perform(self, tool: str, /, **arguments: Any) -> str:
        """Return an `Outcome` as JSON."""
        action = Action(tool, arguments)
        match tool:
            case NOTIFY.name:
                said = "You have said that already. It was not sent."
                outcome = Outcome(said if self._already_notified(action) else "It is on its way.")
            case NOTE.name:
                topic, text = action.text("topic"), action.text()
                await self.view.remember(topic, text, sources=quoted(text, topic, self._found.results))
                outcome = Outcome("Kept.")
            case SEARCH.name:
                found = await self.view.recall(Recall(action.text("query"), 4, archive=True, renew=True))
                lines = prompts.remembered(turn_context.marked(found.threads, self._past), self._found.now)
                sources = [y for x in turn_context.current(found.threads, self._past) for y in x.sources]
                outcome = MemorySearchResult(lines or "Nothing matches.", sources=tuple(sources))
            case _:
                outcome = await self._call(action)
        return msgspec.json.encode(replace(outcome, text=clip(outcome.text, _RESULT_BYTES))).decode()

    async def _call(self, action: Action) -> Outcome:
        cell, spec, *_ = self._setting.tools[action.tool]
        call, timeout = CallTool(spec.name, action.arguments), self._setting.tool_seconds
        try:
            return await self._ctx.ask(cell, Toolbox.call_tool, call, timeout=timeout)
        except TimeoutError:
            return Outcome(f"no answer within {timeout:g} seconds", failed=True)
        except Undeliverable as error:
            return Outcome(one_line(error.detail.rpartition("\n")[2], 300), failed=True)

    async def _on_result(self, result: ToolResult) -> None:
        action, is_done = Action(result.tool, result.arguments), result.status == "done"
        outcome = (
            msgspec.json.decode(result.text, type=MemorySearchResult)
            if is_done
            else MemorySearchResult(result.text, True)
        )
        self._done.append(action)
        is_repeat = action.tool == NOTIFY.name and self._already_notified(action)
        if action.tool == NOTIFY.name and not is_repeat:
            self._notify(action)
        is_own = action.tool not in self._setting.tools
        sources = outcome.sources if is_own else (await self._record_call(action, outcome),)
        self._found.chosen += () if is_own else sources
        self._found.searches += [action.text("query")] if action.tool == SEARCH.name else []
        if not self._for_a_person:  # Skip repeat detection for a person's requests.
            done = past_action(self._found.now, action.tool, action.words(), "" if is_own else outcome.text)
            is_repeat = is_repeat or is_repetition(done, self._past.past_actions)
            for past in self.view.writes(self._state):
                past.past_actions = [*past.past_actions[1 - MAX_PAST_ACTIONS :], done]
        head = self._heading(action.tool, outcome)
        self._found.results.append(ShownText(f"{head}:\n{outcome.text}", sources))
        told = user(f"{head}. {prompts.ENOUGH.format(self._final_tool.name)}\n{outcome.text}")
        self._add(prompts.call(action.tool, action.arguments), told)
        if sources and not outcome.failed:
            self._placeholders[len(self._messages) - 1] = user(prompts.NOT_KEPT.format(action.tool))
        if is_repeat:
            self.repeated = True
            self._offered.pop(action.tool, None)
            await self.reflect(prompts.REPEATING)

    async def _record_call(self, action: Action, outcome: Outcome) -> Source:
        """Record a call. A failure also outdates the call's earlier result: the file may be gone."""
        arguments = self._setting.tools[action.tool].defaults | action.arguments
        source = source_of(action.tool, arguments, outcome.text)
        self._found.called[source.call] = str(action)
        for past in self.view.writes(self._state):
            past.calls = with_call(past.calls, source, action.arguments, self._found.now)
        if not outcome.failed:
            dated = "" if outcome.written is None else f" (as written on {moment(outcome.written)})"
            await self.view.remember(str(action), clip(outcome.text, 540) + dated, "episode", (), [source])
        return source

    def _already_notified(self, action: Action) -> bool:
        said = past_action(self._found.now, action.tool, action.words(), "")
        return times_done(said, self._past.past_actions) > 0

    def _heading(self, call: str, outcome: Outcome) -> str:
        if outcome.failed:
            return f"{call} failed"
        if outcome.written is None:
            return f"Result of {call}"
        before = ", before your launch" if outcome.written < self._state.launched else ""
        return f"Result of {call} (written {ago(outcome.written, self._found.now)}{before})"

    def _notify(self, action: Action) -> None:
        """The gate decides when to send it. Neither the key nor the teaser contains the model's words."""
        path, quotes = self._ctx.path, [Quote(0, one_line(redact(action.text()), 400))]
        self._state.notices += 1
        key, teaser = f"{path}#notice {self._state.notices}", f"{path} has something to tell you"
        self._ctx.emit(Flag(path, 0, self._found.now, "notice", path, "notice", key, teaser, quotes, "alert"))
