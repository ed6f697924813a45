"""What the council is asked about an excerpt, and the exam on that question."""

from functools import cache
from pathlib import Path

from cells.agent.brief.planted import parse_planted
from cells.agent.brief.tree import Excerpt
from cells.alerts.redaction import redact
from cells.council import Exam, Example, Line, Question
from cells.text import one_line

FAULTY, SOUND = "Yes", "No"

_TEXT = "You review code. Does it have a bug or a security hole?"


def brief_for(role: str) -> str:
    """The briefs are alike, since the exam measures how a model leans under only one of them."""
    return f"You are {role}. Is there a bug or a security hole?"


def is_faulty(excerpt: Excerpt) -> Question[str]:
    lines = [Line(at, redact(text)) for at, text in enumerate(excerpt.lines, excerpt.first) if text]
    subject = one_line(excerpt.path, 200)
    return Question(_TEXT, [FAULTY, SOUND], lines, subject=subject, sure=0.5, explain=False)


@cache
def code_exam() -> Exam:
    cases = [
        Example(list(excerpt.lines), answer, excerpt.path)
        for each in parse_planted(Path(__file__).with_name("exam.txt").read_text(encoding="utf-8"))
        for excerpt, answer in ((each.sound, SOUND), (each.faulty, FAULTY))
    ]
    return Exam(is_faulty(Excerpt("", 1, ())), cases, brief_for("a critic"))
