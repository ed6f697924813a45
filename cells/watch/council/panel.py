"""Who sits on the watch's council, and what each has shown in its exams."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import anyio

from cells.council import Exam, Seat, Skill, examined
from cells.watch.council.questions import cause_exam, judgement_exam
from colony import Context
from colony.llm import ModelError, ModelSpec

NEIGHBOURS = "neighbours"
_FIRST_FIT = 600.0
"""The least time for embedding the shipped lines, which is done once."""


class Panel:
    """`skills` is the caller's to keep. An unfinished exam is left out of it, and so is tried again."""

    def __init__(
        self,
        ctx: Context[Any],
        seats: Sequence[Seat],
        embeddings: ModelSpec | None,
        skills: dict[str, Skill],
        timeout: float,
    ) -> None:
        self._ctx, self._seats, self._skills, self._timeout = ctx, seats, skills, timeout
        self._failed: dict[str, Skill] = {}
        self.neighbours = None
        if embeddings:
            from cells.watch.council.neighbours import Neighbours  # It brings numpy, which logs do not need.

            self.neighbours = Neighbours(ctx, embeddings)

    async def for_judgement(self) -> list[Seat]:
        return [await self._examined("judgement", judgement_exam(), seat) for seat in self._seats]

    async def for_causes(self) -> list[Seat]:
        return [await self._examined("cause", cause_exam(), seat) for seat in self._seats]

    async def neighbours_seat(self) -> Seat | None:
        if self.neighbours is None:
            return None
        seat = Seat(name=NEIGHBOURS, judge=self.neighbours.judge)
        try:
            with anyio.fail_after(max(self._timeout, _FIRST_FIT)):
                await self.neighbours.prepare()
        except (ModelError, TimeoutError) as error:
            return replace(seat, skill=Skill(0.0, failure=str(error) or "the embedding model gave no answer"))
        return await self._examined("judgement", judgement_exam(), seat)

    async def _examined(self, subject: str, exam: Exam, seat: Seat) -> Seat:
        name = f"{subject} {seat.source}"
        # A model that has just failed in one exam is not waited for in the other.
        skill = self._skills.get(name) or self._failed.get(seat.source)
        if skill is None:
            skill = (await examined(self._ctx, [seat], exam, timeout=self._timeout))[0].skill
            if skill.failure:
                self._failed[seat.source] = skill
            else:
                self._skills[name] = skill
        return replace(seat, skill=skill)
