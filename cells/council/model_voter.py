"""Answer a ballot with a language model."""

import zlib
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from cells.council import prompts
from cells.council.ballots import Ballot, BallotAnswer
from colony.llm import BadAnswer, ChatMessage, Model, ModelError, Usage

_SENTENCE_TOKENS = 120
_DOCUMENT_TOKENS = 400


class Voter:
    def __init__(self, model: Model, ballot: Ballot) -> None:
        self._model, self._ballot = model, ballot
        self._lane = f"{ballot.seat[:100]} {zlib.crc32(ballot.question.encode(errors='replace')):08x}"
        self._tokens = 0

    async def answer(self) -> BallotAnswer:
        """A `ModelError` is returned as the answer's `failure`."""
        try:
            tasks = {"look": self._look, "vote": self._vote, "explain": self._explain}
            answer = await tasks[self._ballot.task]()
        except ModelError as error:
            answer = BallotAnswer(failure=str(error))
        return replace(answer, tokens=self._tokens)

    async def _vote(self) -> BallotAnswer:
        ballot = self._ballot
        reply = await self._model.score(
            prompts.vote(ballot),
            ballot.options,
            lane=self._lane,
            priority=ballot.priority,
            think=ballot.think or False,
        )
        self._charge(reply.usage)
        return BallotAnswer(scores=[reply.value[option] for option in ballot.options])

    async def _look(self) -> BallotAnswer:
        name = (await self._generate_json(*prompts.choose_tool(self._ballot), _SENTENCE_TOKENS))["tool"]
        offer = next((each for each in self._ballot.offers if each.name == name), None)
        if offer is None or not offer.schema.get("properties"):
            return BallotAnswer(tool=offer.name if offer else "")
        arguments = await self._generate_json(*prompts.fill_in(self._ballot, offer), _DOCUMENT_TOKENS)
        return BallotAnswer(tool=name, arguments=arguments)

    async def _explain(self) -> BallotAnswer:
        ballot = self._ballot
        if ballot.details is not None:
            return BallotAnswer(
                details=await self._generate_json(
                    prompts.details(ballot), ballot.details, _DOCUMENT_TOKENS, True
                )
            )
        fields = await self._generate_json(*prompts.explain(ballot), 2 * _SENTENCE_TOKENS)
        cites = list(map(str, fields.get("lines", ())))
        return BallotAnswer(reason=fields["reason"], cites=cites, follow_up=fields.get("next", ""))

    async def _generate_json(
        self, messages: Sequence[ChatMessage], schema: dict[str, Any], tokens: int, show_schema: bool = False
    ) -> dict[str, Any]:
        try:
            reply = await self._model.answer(
                messages,
                schema,
                lane=self._lane,
                priority=self._ballot.priority,
                max_tokens=tokens,
                show_schema=show_schema,
            )
        except BadAnswer:
            self._tokens += tokens
            raise
        self._charge(reply.usage)
        return dict(reply.value)

    def _charge(self, usage: Usage) -> None:
        self._tokens += usage.prompt_tokens - usage.reused_tokens + usage.output_tokens
