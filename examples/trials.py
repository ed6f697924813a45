"""A free trial of 14 days with a reminder, as one function. A virtual clock plays the fortnight at once.

python examples/trials.py
"""

import tempfile
from contextlib import suppress
from pathlib import Path

import anyio

from colony import Cell, Context, Message, State, handler
from colony.testing import run, simulate

DAY = 86400


class SignedUp(Message):
    user: str


class Paid(Message):
    user: str


class Account(State):
    plan: str = "trial"


async def mail(user: str, text: str) -> None:
    print(f"day {anyio.current_time() / DAY:.0f}, to {user}: {text}")


class Trial(Cell):
    keyed_by = "user"
    awaits = (Paid,)

    @handler
    async def run(self, _: SignedUp, ctx: Context[Account]) -> None:
        for text, days in ("Welcome", 11), ("Three days are left", 3):
            await ctx.step("mail", mail, ctx.key, text)
            with suppress(TimeoutError):
                await ctx.wait_for(Paid, timeout=days * DAY)
                await ctx.step("thanks", mail, ctx.key, "Thank you")
                ctx.state.plan = "paid"
                return
        await ctx.step("end", mail, ctx.key, "Your trial has ended")
        ctx.forget()


async def main(file: Path) -> None:
    async with simulate(file) as colony:
        trials = await colony.spawn("/trials", Trial())
        for user in "ada", "bob":
            await trials.tell(Trial.run, SignedUp(user))
            await anyio.sleep(DAY)
    async with simulate(file, cells=[Trial]) as colony:  # a restart
        await anyio.sleep(3 * DAY)
        await colony.tell("/trials", Paid("ada"))
        await anyio.sleep(20 * DAY)
        print("customers:", *await colony.ledger.keys("/trials"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run(main, Path(folder, "trials.db"))
