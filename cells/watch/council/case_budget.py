"""The tokens and seconds that one case may still spend on models. No I/O."""

from typing import Any

from cells.council import Budget, Decision

_LOOKS = 1


class CaseBudget:
    def __init__(self, rounds: int, tokens: int, seconds: float, why_spent: str) -> None:
        self._rounds, self._tokens, self._seconds = rounds, tokens, seconds
        self.why_spent = why_spent
        self.tokens_spent, self.seconds_spent = 0, 0.0

    def budget(self) -> Budget | None:
        tokens, seconds = self._tokens - self.tokens_spent, self._seconds - self.seconds_spent
        return Budget(self._rounds, tokens, seconds, _LOOKS) if tokens > 0 and seconds > 0 else None

    def charge(self, decision: Decision[Any]) -> None:
        self.tokens_spent += decision.tokens
        self.seconds_spent += decision.seconds
