"""Work that comes round on a period, which a restart neither brings forward nor puts off."""

from typing import Any

from colony import Context, Message


class Round(Message):
    pass


def resume(ctx: Context[Any], last: float | None, period: float) -> float:
    """Set the series going from its last round, and return that time. None, or one to come, is now."""
    now = ctx.now()
    last = now if last is None else min(last, now)
    ctx.schedule(Round(), after=last + period - now, every=period, key="round")
    return last
