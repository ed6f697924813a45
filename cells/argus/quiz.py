"""A cell that sends test questions with known answers, so that a quality gate has a score to measure."""

import random

from cells.basic.llm import Answer, Prompt
from colony import Cell, Context, Message, Started, State, handler, rehearsable, seconds


class _Next(Message):
    pass


class _QuizState(State):
    asked: int = 0


class Quiz(Cell):
    """Asks an llm cell questions, one at a time, and scores each answer as `correct`."""

    questions: dict[str, str]
    """Each prompt, with the text that a correct answer contains."""
    pause: str = "10ms"
    """The wait between an answer and the next question."""
    patience: str = "2m"
    """The wait for an answer, after which it asks the next question anyway."""

    emits = (Prompt,)

    def __post_init__(self) -> None:
        if not self.questions or not all(0 < len(text) <= 1000 for text in self.questions.values()):
            raise ValueError("give at least one question, each with an answer of 1 to 1,000 characters")
        if not 0.001 <= seconds(self.pause) < seconds(self.patience):
            raise ValueError("pause must be 1ms or longer, and shorter than patience")

    @handler
    async def start(self, _: Started, ctx: Context[_QuizState]) -> None:
        ctx.schedule(_Next(), after=0, every=seconds(self.patience), key="next")

    @handler
    async def _next(self, _: _Next, ctx: Context[_QuizState]) -> None:
        ctx.state.asked += 1
        question = random.Random(ctx.state.asked).choice(list(self.questions))
        ctx.emit(Prompt(question), context={"expected": self.questions[question]})

    @handler
    @rehearsable
    async def mark(self, answer: Answer, ctx: Context[_QuizState]) -> None:
        if expected := ctx.envelope.context.get("expected"):
            ctx.score("correct", str(expected).casefold() in answer.text.casefold())
            ctx.schedule(_Next(), after=seconds(self.pause), every=seconds(self.patience), key="next")
