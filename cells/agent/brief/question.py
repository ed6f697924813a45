"""What the council is asked about an excerpt, and the exam on that question."""

from functools import cache
from pathlib import Path

from cells.agent.brief.excerpts import Excerpt
from cells.agent.brief.planted_bugs import parse_planted
from cells.agent.brief.seats import CRITIC
from cells.alerts.redaction import redact
from cells.council import Exam, Example, Line, Question
from cells.text import one_line

FAULTY, SOUND = "faulty", "correct"

_TEXT = (
    "You review code. It is faulty if one of its lines has a clear bug or a security hole, "
    "and otherwise correct."
)
# Synthetic and model-labelled. Without them, a small model suspects all code about equally.
_EXAMPLES = [
    Example(["def remove(request):", "    os.system('rm ' + request.args['name'])"], FAULTY),
    Example(["int size(const char *s) {", "  return s ? strlen(s) : 0;", "}"], SOUND),
    Example(["def check(user, code):", "    return hmac.compare_digest(user.code, code)"], SOUND),
    Example(["function isEmpty(list) {", "  return list.length > 0;", "}"], FAULTY),
]


def is_faulty(excerpt: Excerpt) -> Question[str]:
    lines = [Line(at, redact(text)) for at, text in enumerate(excerpt.lines, excerpt.first) if text]
    subject = one_line(excerpt.path, 200)
    return Question(
        _TEXT, [FAULTY, SOUND], lines, subject=subject, sure=0.5, examples=_EXAMPLES, explain=False
    )


@cache
def code_exam() -> Exam:
    cases = [
        Example(list(excerpt.lines), answer, excerpt.path)
        for each in parse_planted(Path(__file__).with_name("exam.txt").read_text(encoding="utf-8"))
        for excerpt, answer in ((each.sound, SOUND), (each.faulty, FAULTY))
    ]
    return Exam(is_faulty(Excerpt("", 1, ())), cases, CRITIC.brief)
