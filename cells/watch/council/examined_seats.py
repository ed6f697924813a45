"""The seats of the watch's council, each with its exam results."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import anyio
from msgspec import Struct

from cells.alerts.gate.labels import Label
from cells.council import Exam, Line, Seat, Skill, examined
from cells.watch.council.questions import cause_exam, judgement_exam
from colony import Context
from colony.llm import ModelError, ModelSpec

if TYPE_CHECKING:
    from cells.watch.council.embedding_seat import NeighbourVote

NEIGHBOURS = "neighbours"
_FIRST_FIT_TIMEOUT = 600.0
"""The minimum timeout for embedding the shipped lines, which is done once."""
_RETRY_AFTER = 600.0
"""Seconds before a model whose exam failed to run is tried again."""


class Grades(Struct):
    skills: dict[str, Skill] = {}
    """By the exam and the model."""
    failures: dict[str, tuple[float, str]] = {}
    """When and why each model last failed to answer."""


class ExaminedSeats:
    """Examines the seats when they are first needed. It updates `grades`, which the caller must store."""

    def __init__(
        self,
        ctx: Context[Any],
        seats: Sequence[Seat],
        embeddings: ModelSpec | None,
        grades: Grades,
        timeout: float,
    ) -> None:
        self._ctx, self._seats, self._grades, self._timeout = ctx, seats, grades, timeout
        self.has_language_models = bool(seats)
        self._neighbours = None
        if embeddings:
            from cells.watch.council.embedding_seat import Neighbours  # Imported late: it loads numpy.

            self._neighbours = Neighbours(ctx, embeddings)

    async def for_judgement(self) -> list[Seat]:
        return [await self._examined("judgement", judgement_exam(), seat) for seat in self._seats]

    async def for_causes(self) -> list[Seat]:
        """A model that cannot tell trouble from noise skips the longer exam, and has no vote on causes."""
        seats = await self.for_judgement()
        return [await self._examined("cause", cause_exam(), x) if x.skill.weight else x for x in seats]

    async def neighbours_seat(self) -> Seat | None:
        if self._neighbours is None:
            return None
        seat = Seat(name=NEIGHBOURS, judge=self._neighbours.judge)
        if failed := self._in_backoff(seat):
            return failed
        is_first = f"judgement {NEIGHBOURS}" not in self._grades.skills
        try:
            with anyio.fail_after(max(self._timeout, _FIRST_FIT_TIMEOUT * is_first)):
                await self._neighbours.prepare()
        except (ModelError, TimeoutError) as error:
            return self._failed(seat, str(error))
        return await self._examined("judgement", judgement_exam(), seat)

    async def neighbours_on(
        self, text: str, labels: Sequence[Label]
    ) -> tuple[Seat | None, "NeighbourVote | None"]:
        """Return the seat with its vote on this line, and the owner's labels that are similar to it."""
        seat = await self.neighbours_seat()
        if not (seat and seat.skill.weight and self._neighbours):
            return seat, None
        try:
            with anyio.fail_after(self._timeout):
                near = await self._neighbours.near(text, labels)
        except (ModelError, TimeoutError) as error:
            return self._failed(seat, str(error)), None

        async def judge(_: Sequence[Line]) -> dict[str, float]:
            return near.beliefs

        return replace(seat, judge=judge), near

    async def _examined(self, subject: str, exam: Exam, seat: Seat) -> Seat:
        if (name := f"{subject} {seat.source}") not in self._grades.skills:
            if failed := self._in_backoff(seat):
                return failed
            skill = (await examined(self._ctx, [seat], exam, timeout=self._timeout))[0].skill
            if skill.failure:
                return self._failed(seat, skill.failure)
            self._grades.skills[name] = skill
        return replace(seat, skill=self._grades.skills[name])

    def _failed(self, seat: Seat, why: str) -> Seat:
        self._grades.failures[seat.source] = (
            self._ctx.now(),
            (why := why[:400] or "it gave no answer in time"),
        )
        return replace(seat, skill=Skill(0.0, failure=why))

    def _in_backoff(self, seat: Seat) -> Seat | None:
        at, why = self._grades.failures.get(seat.source, (0.0, ""))
        return (
            replace(seat, skill=Skill(0.0, failure=why))
            if why and abs(self._ctx.now() - at) < _RETRY_AFTER
            else None
        )
