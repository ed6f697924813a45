"""One run of `colony brief`: the exam, and then one excerpt after another until the time limit."""

from collections.abc import Callable

import anyio

from cells.agent.brief.excerpts import Tree
from cells.agent.brief.question import code_exam
from cells.agent.brief.reader import Examine, ExcerptReader, Read
from cells.agent.brief.report import Brief, ExcerptReview, brief_of
from cells.agent.brief.seats import reading_list
from colony import Colony, ColonyError


async def review(
    colony: Colony, model: str, tree: Tree, excerpts: int, seconds: float, progress: Callable[[str], None]
) -> Brief:
    """`seconds` start after the exam. A model that has not passed it reads nothing.

    Raises `ColonyError` if the model cannot be loaded, or has an error during the exam.
    """
    reader, exam = await colony.spawn("/reader", ExcerptReader(model)), code_exam()
    if exam.on_record(model) is None:
        progress(
            f"{model} first sits an exam of {len(exam.cases)} excerpts, once on this machine. "
            "On a CPU that takes minutes, which do not count against --for."
        )
    skill, readings = await reader.ask(ExcerptReader.examine, Examine()), list[ExcerptReview]()
    if skill.failure:
        raise ColonyError(f"nothing was read: {model} {skill}")
    deadline = anyio.current_time() + seconds
    for excerpt in reading_list(tree, excerpts) if skill.weight else ():
        if (left := deadline - anyio.current_time()) <= 0:
            break
        progress(f"reading {excerpt.path}:{excerpt.first}-{excerpt.last}")
        readings.append(await reader.ask(ExcerptReader.read, Read(excerpt, skill, left)))
    return brief_of(tree, model, skill, readings)


def why_nothing_was_read(brief: Brief, limit: str) -> str:
    if not brief.exam.passed:
        return f"{brief.exam.summary}; name a larger model with --model"
    if brief.remarks:
        return brief.remarks[0].reason
    return f"{limit} ran out; allow more with --for"
