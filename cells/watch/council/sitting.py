"""One sitting: a blind round, then further rounds while the seats disagree and the budget lasts."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import anyio
from pydantic import BaseModel

from cells.watch.council import prompts
from cells.watch.council.cases import Case, is_settled, outcome_of
from cells.watch.council.prompts import Evidence
from cells.watch.council.roles import YARDSTICKS, Role
from cells.watch.messages import Finding, Outcome, Quote, Verdict, Vote
from cells.watch.reading.secrets import redact
from colony.llm import ChatMessage, Model, ModelError, Usage

_UNSURE = 0.15
"""A belief this near to one half is no opinion."""
_LEAST_GAP = 0.1


class Member(NamedTuple):
    name: str
    role: Role
    model: Model


class Budget(NamedTuple):
    rounds: int
    tokens: int
    """No call begins once these are spent. Tokens that come from the cache are free."""
    seconds: float


class Sitting:
    def __init__(
        self, case: Case, earlier: Sequence[str], budget: Budget, yardsticks: dict[str, list[float]]
    ) -> None:
        """`yardsticks` holds each seat's scores of those lines. It is filled in as needed."""
        self._case, self._budget, self._yardsticks = case, budget, yardsticks
        self._tools = prompts.tools_for(case.flags[0], earlier)
        self._votes: list[Vote] = []
        self._tokens = 0

    async def hold(self, members: Sequence[Member]) -> Finding:
        """If cancelled, every call to a model is cancelled too."""
        began, votes = anyio.current_time(), list[Vote]()
        with anyio.move_on_after(self._budget.seconds) as clock:
            for number in range(1, self._budget.rounds + 1):
                votes = await self._round(members, number, votes)
                if is_settled(votes):
                    break
        outcome: Outcome
        if clock.cancelled_caught:
            outcome, reason = "inconclusive", f"the sitting's {self._budget.seconds:.3g} seconds ran out"
        else:
            outcome, reason = outcome_of(votes)
        case, took = self._case, anyio.current_time() - began
        if outcome == "nothing_wrong" and case.unread:
            outcome, reason = "inconclusive", f"{case.unread} of {case.count} flags went unread"
        order = [member.name for member in members]
        record = sorted(self._votes, key=lambda vote: (vote.round, order.index(vote.seat)))
        return Finding(case.lead(votes), outcome, reason, case.count, record, self._tokens, took)

    async def _round(self, members: Sequence[Member], number: int, before: list[Vote]) -> list[Vote]:
        async def vote(member: Member) -> None:
            try:
                self._votes.append(await self._vote(member, number, before))
            except ModelError as error:
                self._votes.append(
                    Vote(member.name, number, "failed", remark=redact(str(error))[:200] or "no answer")
                )

        async with anyio.create_task_group() as tasks:
            for member in members:
                tasks.start_soon(vote, member)
        return [each for each in self._votes if each.round == number]

    async def _vote(self, member: Member, number: int, before: list[Vote]) -> Vote:
        role, lines = member.role, self._case.lines
        middle, reach = await self._scale(member)
        name, tool = await self._use_tool(member) if before else (None, None)
        others = [vote for vote in before if vote.seat != member.name]
        asked = prompts.second_look(role, lines, tool, others) if before else prompts.briefing(role, lines)
        belief = (1 + math.tanh((await self._log_odds(member, asked) - middle) / reach)) / 2
        # A second look adds to the first. Alone, it would let a small model be talked out of anything.
        belief = fmean(
            [belief, *(x.belief for x in before if x.seat == member.name and x.belief is not None)]
        )
        if abs(belief - 0.5) < _UNSURE:
            return Vote(member.name, number, "unsure", belief, tool=name)
        verdict: Verdict = "trouble" if belief > 0.5 else "harmless"
        shown = [*lines, *(tool.lines if tool else ())]
        if len(shown) == 1 and verdict == "harmless":
            return Vote(member.name, number, verdict, belief, shown[0].line, tool=name)
        word = role.yes if verdict == "trouble" else role.no
        said = await self._answer(
            member, *prompts.testimony(asked, word, shown, explain=verdict == "trouble")
        )
        return Vote(member.name, number, verdict, belief, said["line"], redact(said.get("reason", "")), name)

    async def _scale(self, member: Member) -> tuple[float, float]:
        """Return the score halfway between known trouble and known noise, and how far each lies from it."""
        scores = self._yardsticks.setdefault(member.name, [])
        for text, _ in YARDSTICKS[len(scores) :]:
            scores.append(await self._log_odds(member, prompts.briefing(member.role, [Quote(0, text)])))
        labelled = list(zip(scores, YARDSTICKS, strict=True))
        high, low = (fmean(x for x, (_, trouble) in labelled if trouble == side) for side in (True, False))
        if high - low < _LEAST_GAP:
            raise ModelError("the model cannot tell known trouble from known noise")
        return (high + low) / 2, (high - low) / 2

    async def _use_tool(self, member: Member) -> tuple[str | None, Evidence | None]:
        used = {vote.tool for vote in self._votes if vote.seat == member.name}
        tools = {name: tool for name, tool in self._tools.items() if name not in used}
        name = next(iter(tools), None)
        if len(tools) > 1:
            name = (await self._answer(member, *prompts.tool_request(member.role, self._case.lines, tools)))[
                "tool"
            ]
        return name, tools[name] if name else None

    async def _log_odds(self, member: Member, messages: list[ChatMessage]) -> float:
        self._check_tokens()
        role = member.role
        reply = await member.model.score(
            messages, [role.yes, role.no], lane=member.name, priority="background"
        )
        self._charge(reply.usage)
        if not math.isfinite(odds := reply.value[role.yes] - reply.value[role.no]):
            raise ModelError("the model gave no usable answer")
        return odds

    async def _answer(
        self, member: Member, messages: list[ChatMessage], schema: type[BaseModel]
    ) -> dict[str, Any]:
        self._check_tokens()
        reply = await member.model.answer(
            messages, schema, lane=member.name, priority="background", max_tokens=120
        )
        self._charge(reply.usage)
        return reply.value.model_dump()

    def _check_tokens(self) -> None:
        if self._tokens >= self._budget.tokens:
            raise ModelError(f"the sitting's {self._budget.tokens:,} tokens are spent")

    def _charge(self, usage: Usage) -> None:
        self._tokens += usage.prompt_tokens - usage.reused_tokens + usage.output_tokens
