"""Fills the small disk that a colony is on, and then frees it. It prints what happened, as JSON."""

import json
import sys
from contextlib import suppress
from pathlib import Path

import anyio

from colony import Cell, Context, DiskAlarm, LedgerError, Message, State, handler, open_colony


class Count(Message):
    padding: bytes = b""


class Total(State):
    value: int = 0


class Counter(Cell):
    @handler
    async def count(self, _: Count, ctx: Context[Total]) -> int:
        ctx.state.value += 1
        return ctx.state.value


class Send(Message):
    full: bool


sent: list[bool] = []


class Gate(Cell):
    guarded = True

    @handler
    async def alarm(self, alarm: DiskAlarm, ctx: Context[None]) -> None:
        ctx.after_commit(Send(alarm.full))

    @handler
    async def _send(self, send: Send) -> None:
        sent.append(send.full)


async def until(count):
    with anyio.fail_after(30):
        while len(sent) < count:  # noqa: ASYNC110
            await anyio.sleep(0.05)


def fill(path):
    with path.open("wb", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(4096))


async def main(disk):
    accepted, refusal = 0, None
    async with open_colony(disk / "c.db") as colony:
        counter = await colony.spawn("/counter", Counter())
        await colony.spawn("/gate", Gate())
        fill(disk / "ballast")
        try:
            for _ in range(10_000):
                await counter.tell(Counter.count, Count(bytes(10_000)))
                await colony.flush()
                accepted += 1
        except LedgerError as error:
            refusal = str(error)
        await until(1)
        (disk / "ballast").unlink()
        await until(2)
        counted = await counter.ask(Counter.count, Count()) - 1
    print(json.dumps({"accepted": accepted, "counted": counted, "refusal": refusal, "alerts": sent}))


if __name__ == "__main__":
    anyio.run(main, Path(sys.argv[1]), backend=sys.argv[2])
