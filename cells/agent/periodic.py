"""A periodic timer that keeps its schedule across restarts."""

from typing import Any

from colony import Context, Message


class Round(Message):
    pass


def resume(ctx: Context[Any], last: float | None, period: float) -> float:
    """Schedule rounds counting from `last`, and return it. If it is None or in the future, use now."""
    now = ctx.now()
    last = now if last is None else min(last, now)
    ctx.schedule(Round(), after=last + period - now, every=period, key="round")
    return last
