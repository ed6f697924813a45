"""The daily token budget. A call's highest possible cost is reserved before it starts. No I/O."""

from collections.abc import Sequence
from datetime import date, datetime, time, tzinfo

from msgspec import Struct

from cells.text import weigh
from colony.llm import ChatMessage

# What a chat template may add: its own system prompt, and the markers around each message.
_TEMPLATE_TOKENS = 256
_TOKENS_PER_MESSAGE = 16


def most_tokens(messages: Sequence[ChatMessage], max_tokens: int) -> int:
    """No token is shorter than a byte, so this holds for any tokenizer."""
    return _TEMPLATE_TOKENS + max_tokens + sum(weigh(x.content) + _TOKENS_PER_MESSAGE for x in messages)


class TokenBudget(Struct):
    day: int = 0
    """As an ordinal."""
    spent: int = 0
    """Includes reserved tokens."""
    stopped: bool = False

    def roll_over(self, now: float, zone: tzinfo | None) -> None:
        """Reset the budget on a new day. Setting the clock back does not start a new day."""
        if (today := datetime.fromtimestamp(now, zone).toordinal()) > self.day:
            self.day, self.spent, self.stopped = today, 0, False
        elif today < self.day - 1:  # The clock was far ahead, and that day's end may be years away.
            self.day = today

    def tomorrow(self, zone: tzinfo | None) -> float:
        return datetime.combine(date.fromordinal(self.day + 1), time(), zone).timestamp()

    def reserve(self, tokens: int, limit: int) -> bool:
        fits = self.spent + tokens <= limit
        self.spent += tokens * fits
        return fits

    def settle(self, day: int, reserved: int, cost: int) -> None:
        """A call that ran past midnight is charged to the new day, as in the ledger."""
        self.spent += cost - (reserved if day == self.day else 0)
