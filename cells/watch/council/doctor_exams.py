"""The seats' exam scores, for `colony doctor`. A model that is available takes any exam that it lacks."""

from collections.abc import Iterator
from typing import Any

import anyio

from cells.council import Exam, Seat, Skill, examined
from cells.council.seat_cell import SITTING_SUPERVISION
from cells.watch.council.examined_seats import ExaminedSeats, Grades
from cells.watch.council.params import CouncilParams
from cells.watch.council.questions import cause_exam, judgement_exam
from colony import Cell, Context, Message, handler, open_colony
from colony.llm import ModelSpec, find_model

SECONDS = 120.0
"""How long `doctor` spends on exams. The next run, or the watch, resumes them."""

Row = tuple[str, str]

_EFFECT_OF_FAILING = {
    "judgement": "it can only explain, and neither raise nor clear",
    "cause": "it can only explain what code finds",
}


class Examine(Message):
    model: ModelSpec
    exam: str


class Examiner(Cell):
    supervision = SITTING_SUPERVISION

    @handler
    async def examine(self, message: Examine, ctx: Context[Any]) -> Skill:
        if message.exam == "embeddings":
            seat = await ExaminedSeats(ctx, [], message.model, Grades(), SECONDS).neighbours_seat()
            assert seat is not None
            return seat.skill
        return (await examined(ctx, [Seat(model=message.model)], dict(_exams())[message.exam]))[0].skill


async def exam_rows(council: CouncilParams) -> list[Row]:
    rows, deadline = [], anyio.current_time() + SECONDS
    if embeddings := council.embedding_model():
        skill = await _take_exam(embeddings, "embeddings", deadline)
        rows.append(_row(embeddings.name, "judgement", skill, ""))
    for seat in {each.source: each for each in (*council.members(), *council.cause_members())}.values():
        for name, exam in _exams():
            skill = exam.on_record(seat.source)
            # An endpoint may be down, or serve another model by now.
            if isinstance(seat.model, ModelSpec) and (skill is None or seat.model.endpoint):
                skill = await _take_exam(seat.model, name, deadline)
            answered = len(exam.answers_of(seat.source))
            rows.append(_row(seat.source, name, skill, f"{answered} of {len(exam.cases)}" * bool(answered)))
            if not (skill and skill.weight):
                break
    return rows


async def _take_exam(spec: ModelSpec, exam: str, deadline: float) -> Skill | None:
    """Return None if the model would have to be downloaded, or the deadline passes."""
    if spec.endpoint or find_model(spec.name):
        with anyio.CancelScope(deadline=deadline):
            async with open_colony(cells=[Examiner]) as colony:
                examiner = await colony.spawn("/examiner", Examiner())
                return await examiner.ask(Examiner.examine, Examine(spec, exam))
    return None


def _row(model: str, exam: str, skill: Skill | None, answered: str) -> Row:
    if skill is None and answered:
        return "warn", f"on {exam}, {model} has answered {answered} questions so far; run this again to go on"
    if skill is None:
        return (
            "ok",
            f"on {exam}, {model} has no score yet; it sits the exam at the first flag, or in `colony replay`",
        )
    if skill.weight:
        return "ok", f"on {exam}, {model} {skill}; its vote weighs {skill.weight:.1f}"
    return "warn", f"on {exam}, {model} {skill}, so {_EFFECT_OF_FAILING[exam]}"


def _exams() -> Iterator[tuple[str, Exam]]:
    yield from (("judgement", judgement_exam()), ("cause", cause_exam()))
