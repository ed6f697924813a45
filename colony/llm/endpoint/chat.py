"""One call to a server's /chat/completions, which may take more than one request."""

import json
from typing import Any

from msgspec.structs import replace

from colony.llm.endpoint.control_tokens import ZERO_WIDTH_SPACE
from colony.llm.endpoint.dialect import Dialect, fields_to_drop, tool_format
from colony.llm.endpoint.messages import after_thought, conversation, is_valid, tagged_call
from colony.llm.endpoint.scores import Scorer
from colony.llm.endpoint.stream_reader import CompletionReader
from colony.llm.endpoint.transport import RequestRejected, TransientHttpError, Transport
from colony.llm.endpoint.truncation import check_not_truncated, check_ollama_read_all, fewest_tokens
from colony.llm.errors import BadAnswer
from colony.llm.prompt_instructions import read_call, with_schema_shown, without_native_tools
from colony.llm.request import THINK_TOKENS, ChatMessage, Completion, CompletionRequest, OnText


class EndpointChat:
    def __init__(self, transport: Transport, dialect: Dialect, on_text: OnText | None, began: float) -> None:
        self.streamed = False
        """Whether text has been streamed to the caller. After that, no request is retried."""
        self._transport = transport
        self._dialect = dialect
        self._on_text = on_text
        self._began = began
        self._native = True
        """Whether tools and calls go in the API's own fields."""
        self._first_token_at = 0.0
        self._responses: list[Completion] = []

    async def complete(self, request: CompletionRequest) -> Completion:
        dialect = self._dialect
        if dialect.tools is None and (request.tools or any(message.call for message in request.messages)):
            dialect.tools = tool_format(
                await self._transport.with_retries(self._transport.properties, lambda: True)
            )
        self._native = dialect.tools != "text"
        done, reader = await self._answer(replace(request, max_tokens=1) if request.options else request)
        if self._native and request.tools:
            call = done.call or tagged_call(done.text)
            if is_valid(call, request.tools):
                done = replace(done, call=call, truncated=False)
            # Some servers neither force a tool call nor enforce its schema. All enforce an answer's schema.
            elif not (done.truncated and done.call):
                self._native = False
                done, reader = await self._answer(after_thought(request, self._thought()))
        if request.tools and not self._native:
            done = read_call(done)
        if request.options:
            if done.reasoning and not reader.has_answer:
                raise BadAnswer("the model's answer is empty, after its thought")
            done = Completion(log_probabilities=await self._score(request, reader), usage=done.usage)
        usage = replace(
            done.usage,
            output_tokens=sum(response.usage.output_tokens for response in self._responses),
            reasoning_tokens=sum(response.usage.reasoning_tokens for response in self._responses),
            first_token_seconds=max(0.0, self._first_token_at - self._began),
        )
        return replace(done, usage=usage, reasoning=self._thought())

    async def _score(self, request: CompletionRequest, reader: CompletionReader) -> tuple[float, ...]:
        server, options = self._transport.server, request.options
        scorer = Scorer(server, self._count_tokens, self._dialect.token_counts)
        scores = await scorer.score(reader.answer_tokens, options)
        if not max(scores).certain:
            # "Theft" must not win because the model begins with "The", so let it write on.
            longest = min(request.max_tokens, max(len(option.encode(errors="replace")) for option in options))
            longer = replace(after_thought(request, self._thought()), max_tokens=longest)
            done, reader = await self._answer(longer)
            scores = await scorer.score(reader.answer_tokens, options)
            if not (best := max(scores)).certain:
                raise BadAnswer(
                    f"the model writes {done.text!r:.80}, so {server} cannot show whether "
                    f"{options[scores.index(best)]!r:.80} is the likeliest option; "
                    "ask for the option alone, or score options of one token"
                )
        return tuple(score.log_probability for score in scores)

    async def _count_tokens(self, text: str) -> int:
        # An answer also starts on a new line. Templates strip messages, so put a word before the newline.
        request = CompletionRequest((ChatMessage("user", f"a\n{text}"),), max_tokens=1)
        done, _ = await EndpointChat(self._transport, self._dialect, None, self._began)._negotiate(request, 0)
        return done.usage.prompt_tokens

    def _thought(self) -> str:
        return "\n\n".join(response.reasoning for response in self._responses if response.reasoning)

    async def _answer(self, request: CompletionRequest) -> tuple[Completion, CompletionReader]:
        """Get the answer that follows the thought, whether or not thinking was requested."""
        dialect = self._dialect
        if request.think:
            # The client enforces the thinking budget. A server would cut the thought off in the middle of a
            # sentence, and the model would continue it in the answer.
            done, reader = await self._negotiate(request, request.think_tokens)
            if reader.has_answer:
                return done, reader
            request = after_thought(request, done.reasoning)
        if not dialect.thinks_unasked:
            done, reader = await self._negotiate(request, 0)
            thought = reader.has_thought or bool(done.reasoning)
            # A server reports the tokens that open a thought as neither thought nor answer.
            no_room = (thought or done.truncated) and not reader.has_answer
            dialect.thinks_unasked |= thought
            if self.streamed or not (no_room or (thought and done.truncated)):
                return done, reader
            self._responses[-1] = replace(done, reasoning="")
        done, reader = await self._negotiate(request, THINK_TOKENS)
        dialect.thinks_unasked |= reader.has_thought or bool(request.options)
        if done.truncated and not reader.has_answer:
            raise BadAnswer(
                f"{self._transport.model} cannot be kept from thinking, and had no answer after "
                f"{THINK_TOKENS} tokens; give it more with think=<tokens>"
            )
        return done, reader

    async def _negotiate(
        self, request: CompletionRequest, thought_budget: int
    ) -> tuple[Completion, CompletionReader]:
        """Send the request, and retry without each optional field that the server rejects."""
        dialect, refused = self._dialect, set(self._dialect.refused)
        while True:
            self._native &= "tools" not in refused
            asked = with_schema_shown(request)
            asked = asked if self._native else without_native_tools(asked)
            body = conversation(asked, dialect.tools or "native")
            body |= dialect.fields(self._transport.model, asked, thought_budget, refused)
            try:
                done, reader = await self._ask(asked, thought_budget, body)
            except RequestRejected as refusal:
                if not (more := fields_to_drop(refusal.server_message, body) - refused):
                    raise
                refused |= more
            else:
                dialect.refused |= refused
                return done, reader

    async def _ask(
        self, request: CompletionRequest, thought_budget: int, body: dict[str, Any]
    ) -> tuple[Completion, CompletionReader]:
        server, dialect = self._transport.server, self._dialect

        async def attempt() -> CompletionReader:
            reader = CompletionReader(
                server, request, thought_budget, self._emit, opens_thought=dialect.opens_thought
            )
            reader.escaped = ZERO_WIDTH_SPACE in json.dumps(body, ensure_ascii=False)
            async with self._transport.post("chat/completions", body) as chunks:
                async for data in chunks:
                    reader.feed(data)
                    if reader.has_enough:
                        return reader
            if not reader.finish_reason:
                raise TransientHttpError("ended its answer early, or does not stream chat completions")
            return reader

        reader = await self._transport.with_retries(attempt, lambda: not self.streamed)
        done = reader.completion()
        dialect.opens_thought |= reader.opens_thought
        self._first_token_at = self._first_token_at or reader.first_token_at
        least = fewest_tokens(message.content for message in request.messages)
        check_not_truncated(server, least, max(done.usage.prompt_tokens, done.usage.reused_tokens))
        if reader.from_ollama and done.usage.prompt_tokens:
            await check_ollama_read_all(self._transport, body, done.usage.prompt_tokens)
        if reader.has_enough and not done.usage.prompt_tokens:
            done = replace(done, usage=replace(done.usage, prompt_tokens=least))
        self._responses.append(done)
        return done, reader

    def _emit(self, piece: str) -> None:
        if self._on_text:
            self.streamed = True
            self._on_text(piece)
