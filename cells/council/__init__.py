"""A council: several seats answer one question within a budget. It only decides, and sends no alerts."""

from cells.council.ballots import Claim, Example, Line
from cells.council.decision import Decision, Opinion
from cells.council.exam import Exam, examined
from cells.council.question import Budget, Question
from cells.council.seats import Seat
from cells.council.sitting import convene
from cells.council.skill import Skill

__all__ = [
    "Budget",
    "Claim",
    "Decision",
    "Exam",
    "Example",
    "Line",
    "Opinion",
    "Question",
    "Seat",
    "Skill",
    "convene",
    "examined",
]
