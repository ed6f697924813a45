"""A cell that forwards every message along its edges."""

from colony import Cell, Context, Message, handler


class Relay(Cell):
    """Passes any message on unchanged."""

    emits = (Message,)

    @handler
    async def relay(self, message: Message, ctx: Context[None]) -> None:
        ctx.forward()
