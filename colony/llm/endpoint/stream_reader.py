"""Parse one streamed response, from bytes to a `Completion`. No I/O.

A server does not say how many tokens an event holds. Each event is counted as one, which is a lower bound.
"""

import time
from itertools import dropwhile

from colony.llm.endpoint.control_tokens import ZERO_WIDTH_SPACE
from colony.llm.endpoint.dialect import server_tokens
from colony.llm.endpoint.events import CallDelta, CompletionEvent, EventParser, EventTokenCounts, Token
from colony.llm.endpoint.scores import first_token_of
from colony.llm.endpoint.thought import Piece, ThoughtSplitter, clean, split_open_thought
from colony.llm.reply_text import ReplyText
from colony.llm.request import Completion, CompletionRequest, FunctionCall, OnText, Usage

# After the answer ends, wait up to this many events for the usage.
_EVENTS_TO_WAIT = 16


class CompletionReader:
    def __init__(
        self,
        server: str,
        request: CompletionRequest,
        thought_budget: int,
        on_text: OnText | None,
        *,
        opens_thought: bool,
    ) -> None:
        self.finish_reason: str | None = None
        self.escaped = False
        """Whether the prompt was escaped. The model may copy the zero-width spaces, so they are removed."""
        self.opens_thought = opens_thought
        self.thought_too_long = False
        self.from_ollama = False
        self.first_token_at = 0.0
        self._request = request
        self._thought_budget = thought_budget
        self._parser = EventParser(server, server_tokens(request, thought_budget))
        self._splitter = ThoughtSplitter(
            may_be_open=bool(request.think) or (opens_thought and thought_budget > 0)
        )
        self._text = ReplyText(request.stop, on_text)
        self._thought: list[str] = []
        self._answer_events = 0
        self._too_long = False
        self._spare_events = 0
        self._call: tuple[int, FunctionCall] | None = None
        self._counts: EventTokenCounts | None = None
        self._tokens: list[Token] = []
        self._first_token: Token | None = None

    @property
    def has_enough(self) -> bool:
        """Whether to close the connection now."""
        return self.thought_too_long or self._spare_events > _EVENTS_TO_WAIT

    @property
    def has_thought(self) -> bool:
        return any(map(str.strip, self._thought)) or self._splitter.state == "thought"

    @property
    def has_answer(self) -> bool:
        return self._answer_events > 0

    @property
    def answer_tokens(self) -> list[Token]:
        """The tokens of the answer, not of the thought."""
        if self._first_token is None:
            return [] if self.has_thought else self._tokens
        return list(dropwhile(lambda token: token is not self._first_token, self._tokens))

    def feed(self, data: bytes) -> None:
        for event in self._parser.feed(data):
            if not self.has_enough:
                self._handle_event(event)

    def completion(self) -> Completion:
        if not self.has_enough:
            self._add(self._splitter.finish(cut_off=self.finish_reason == "length"))
        text, thought = self._text.finish(), "".join(self._thought)
        prompt = (message.content for message in self._request.messages)
        if not thought and (split := split_open_thought(text, prompt)):
            self.opens_thought, (thought, text) = True, split
        counts = self._counts or EventTokenCounts()
        reused, reasoning = counts.prompt_tokens_details, counts.completion_tokens_details
        usage = Usage(
            prompt_tokens=max(0, counts.prompt_tokens),
            reused_tokens=max(0, (reused and reused.cached_tokens) or 0),
            output_tokens=max(0, counts.completion_tokens) or len(self._thought) + self._answer_events,
            reasoning_tokens=max(0, (reasoning and reasoning.reasoning_tokens) or len(self._thought)),
        )
        cut_off = self._too_long or self.thought_too_long or self.finish_reason == "length"
        return Completion(
            text,
            truncated=cut_off and not self._text.stopped,
            usage=usage,
            reasoning=clean(thought),
            call=self._call[1] if self._call else None,
        )

    def _handle_event(self, event: CompletionEvent) -> None:
        self._counts = event.counts or self._counts
        self.from_ollama |= event.from_ollama
        if event.splits_thought and not self.opens_thought:
            self._splitter.may_be_open = False
        for choice in (event.choices or [])[:1]:
            self.finish_reason = choice.finish_reason or self.finish_reason
            self._spare_events += self._too_long or self._text.stopped
            if choice.logprobs and self._request.options:
                self._tokens += choice.logprobs.content or ()
            delta = choice.delta
            if delta and (thought := delta.reasoning_content or delta.reasoning):
                self._splitter.may_be_open = False
                self._add([(True, thought)])
            if delta and delta.content:
                self._add(self._splitter.feed(delta.content))
            if delta and delta.tool_calls:
                self._add_to_call(delta.tool_calls)
            if not self.first_token_at and (self._thought or self.finish_reason or (delta and delta.content)):
                self.first_token_at = time.monotonic()

    def _add(self, pieces: list[Piece]) -> None:
        if self._request.options and not self._first_token:
            answer = "".join(text for is_thought, text in pieces if not is_thought)
            if answer.strip() and not self.has_answer:
                self._first_token = first_token_of(answer, self._tokens)
        for is_thought, text in pieces:
            if self.escaped:
                text = text.replace(ZERO_WIDTH_SPACE, "")
            if not is_thought and not self.has_answer and (self._thought_budget or self._thought):
                text = text.lstrip()
            if not text or self.thought_too_long:
                continue
            if not is_thought:
                # llama-server leaves the blank line that a template has after a thought.
                text = text if self.has_answer else text.lstrip("\n")
                if self._count_answer_event():
                    self._text.add(text.encode(errors="replace"))
            elif len(self._thought) == self._thought_budget > 0 and not self.has_answer:
                self.thought_too_long = True
            else:
                self._thought.append(text)

    def _add_to_call(self, deltas: list[CallDelta]) -> None:
        """Of several calls in one reply, the first is kept."""
        for delta in deltas:
            index, call = self._call or (delta.index, FunctionCall("", "", delta.id or ""))
            # Some servers give every call the index 0.
            is_first = delta.index == index and (not delta.id or delta.id == call.id)
            if is_first and (function := delta.function) and self._count_answer_event():
                arguments = (function.arguments or "").replace(ZERO_WIDTH_SPACE if self.escaped else "", "")
                name = call.name or function.name or ""
                self._call = index, FunctionCall(name, call.arguments + arguments, call.id)
                self.first_token_at = self.first_token_at or time.monotonic()

    def _count_answer_event(self) -> bool:
        """Return whether the answer may continue. The server's limit may include the thinking budget."""
        self._too_long |= self._thought_budget > 0 and self._answer_events == self._request.max_tokens
        if self._too_long or self._text.stopped:
            return False
        self._answer_events += 1
        return True
