"""An exam: questions with known answers, which set the weight of a model's vote.

A model's answers are cached, so it takes an exam once per machine. The model behind a name can change, so
the first two questions are always asked again. If those answers differ, the whole exam is repeated.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import anyio
import msgspec

from cells.council import cache, prompts
from cells.council.ballots import Ballot, Example
from cells.council.question import Question
from cells.council.seats import Seat, ask, prepare_seats
from cells.council.skill import Skill, grade
from colony import Context
from colony.llm import ModelError, ModelSpec

MIN_CASES, MAX_CASES = 8, 1000
_ASKED_AGAIN = 2
_SCORE_TOLERANCE = 0.5
"""The same model's log-probabilities differ by less, whatever else is in its batch."""

Scores = list[float]


@dataclass(frozen=True)
class Exam:
    question: Question[Any]
    """Its evidence and subject are replaced by those of each case."""
    cases: Sequence[Example]
    """Each answer should be about equally common."""
    brief: str = ""

    def __post_init__(self) -> None:
        if not MIN_CASES <= len(self.cases) <= MAX_CASES:
            raise ValueError(
                f"an exam has {MIN_CASES} to {MAX_CASES:,} cases; fewer cannot tell skill from luck"
            )
        if len({case.answer for case in self.cases}) < 2:
            raise ValueError("all of the exam's cases have the same answer, so no model could beat chance")
        for case, ballot in zip(self.cases, self.ballots(), strict=True):
            if case.answer not in ballot.options:
                raise ValueError(
                    f"the exam's answer {case.answer!r:.80} is not one of {', '.join(ballot.options)}"
                )

    def ballots(self) -> list[Ballot]:
        questions = (replace(self.question, evidence=x.evidence, subject=x.subject) for x in self.cases)
        return [each.ballot("exam", 1, each.lines(), brief=self.brief) for each in questions]

    def grade(self, answers: Sequence[Scores]) -> Skill:
        scores = [dict(zip(x.options, y, strict=True)) for x, y in zip(self.ballots(), answers, strict=True)]
        return grade(scores, [x.answer for x in self.cases], same_options=not self.question.kind.is_line)

    def on_record(self, source: str) -> Skill | None:
        """Return the result of a finished exam, without asking the model anything."""
        answers = self.answers_of(source)
        return self.grade(answers) if len(answers) == len(self.cases) else None

    def answers_of(self, source: str) -> list[Scores]:
        return cache.read(self._file(source), list[Scores]) or []

    def _file(self, source: str) -> str:
        asked = [(prompts.vote(ballot), ballot.options) for ballot in self.ballots()]
        return f"exam-{hashlib.sha256(msgspec.msgpack.encode([source, asked])).hexdigest()[:32]}"


async def examined(
    ctx: Context[Any], seats: Sequence[Seat], exam: Exam, *, timeout: float = 600
) -> list[Seat]:
    """Return the seats, each with its model's exam result as its `skill`.

    A seat that fails, or takes over `timeout` seconds for a question, gets weight 0 and a `skill.failure`.
    The next call resumes the exam from that question.
    """
    skills: dict[str, Skill] = {}
    for seat in (seats := prepare_seats(seats)):
        if seat.source not in skills:
            skills[seat.source] = await _take_exam(ctx, seat, exam, timeout)
    return [replace(seat, skill=skills[seat.source]) for seat in seats]


async def _take_exam(ctx: Context[Any], seat: Seat, exam: Exam, timeout: float) -> Skill:
    answers: list[Scores] = []
    cached, file = exam.answers_of(seat.source), exam._file(seat.source)
    try:
        with anyio.fail_after(timeout):
            use_cache = await _is_cacheable(ctx, seat)
        for index, ballot in enumerate(exam.ballots()):
            if use_cache and _ASKED_AGAIN <= index < len(cached):
                answers.append(cached[index])
                continue
            with anyio.fail_after(timeout):
                answer = await ask(ctx, seat, ballot)
            if answer.failure:
                return Skill(0.0, failure=answer.failure)
            if index < len(cached) and not _is_same(answer.scores, cached[index]):
                cached = []
            answers.append(cached[index] if use_cache and index < len(cached) else answer.scores)
            if use_cache and len(answers) > len(cached):
                cache.write(file, answers)
    except TimeoutError:
        return Skill(0.0, failure=f"it gave no answer in {timeout:.3g} seconds")
    except ModelError as error:
        return Skill(0.0, failure=str(error))
    return exam.grade(answers)


async def _is_cacheable(ctx: Context[Any], seat: Seat) -> bool:
    """Do not cache the answers of a judge function, or of a scripted model that uses a real model's name."""
    return await cache.is_real(ctx, seat.model) if isinstance(seat.model, ModelSpec) else seat.judge is None


def _is_same(scores: Scores, cached: Scores) -> bool:
    pairs = zip(scores, cached, strict=True)
    return all(math.isclose(a, b, abs_tol=_SCORE_TOLERANCE, rel_tol=0.05) for a, b in pairs)
