"""Work that comes round on a period, which a restart neither brings forward nor puts off."""

from typing import Any

from colony import Context, Message


class Round(Message):
    pass


def resume(ctx: Context[Any], last: float, period: float) -> None:
    ctx.schedule(Round(), at=min(last, ctx.now()) + period, key="round")
