"""A busy ring of cells, with and without a server that is scraped."""

import time
from pathlib import Path

import anyio
import httpx

from colony import Cell, Context, Message, handler, open_colony
from colony.server import serve
from colony.server.access import token_for

CELLS, HOPS = 100, 3000


class Ball(Message):
    left: int


class Player(Cell):
    emits = (Ball,)

    @handler
    async def play(self, ball: Ball, ctx: Context[None]) -> None:
        if ball.left:
            ctx.emit(Ball(ball.left - 1))


async def turns_a_second(folder: Path, scraped: bool) -> float:
    async def scrape(client: httpx.AsyncClient) -> None:
        while True:
            await anyio.sleep(1)
            (await client.get(f"{url}/metrics")).raise_for_status()

    names = [f"p{number}" for number in range(CELLS)]
    ring = [{"from": name, "to": names[place - 1]} for place, name in enumerate(names)]
    root, file = {"cells": {name: {"type": "Player"} for name in names}, "edges": ring}, folder / "ring.db"
    async with (
        open_colony(file, root=root, cells=[Player], ttl=HOPS + 1) as colony,
        httpx.AsyncClient(headers={"Authorization": f"Bearer {token_for(file)}"}, trust_env=False) as client,
        anyio.create_task_group() as tasks,
    ):
        if scraped:
            url = await serve(colony, port=0)
            tasks.start_soon(scrape, client)
        began = time.perf_counter()
        for name in names:
            await colony.tell(name, Ball(HOPS - 1))
        await colony.wait_idle()
        await colony.flush()
        took = time.perf_counter() - began
        tasks.cancel_scope.cancel()
    return CELLS * HOPS / took
