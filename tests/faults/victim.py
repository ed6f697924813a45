"""A busy colony to be killed. It prints how many messages and mutations it has been told are on disk."""

import sys

import anyio

from colony import Cell, Context, Message, State, handler, open_colony

WIDTH = 20


class Numbered(Message):
    number: int


class Seen(State):
    count: int = 0
    out_of_order: int = 0


class Stage(Cell):
    emits = (Numbered,)
    last: bool = False

    @handler
    async def take(self, message: Numbered, ctx: Context[Seen]) -> Seen:
        if message.number >= 0:
            ctx.state.out_of_order += message.number != ctx.state.count
            ctx.state.count += 1
            if not self.last:
                ctx.emit(message)
        return ctx.state


STAGES = "a", "b", "c"
ROOT = {
    "cells": {name: {"type": "Stage", "params": {"last": name == "c"}} for name in STAGES},
    "edges": [{"from": "a", "to": "b"}, {"from": "b", "to": "c"}],
}


def generation(number):
    """Each mutation replaces a whole chain of relays with the next."""
    names = [f"g{number}/r{n}" for n in range(WIDTH)]
    return {
        "remove_nodes": [{"match": {"name": f"g{number - 1}"}}] if number > 2 else [],
        "add_nodes": [{"name": name, "template": "relay"} for name in names],
        "add_edges": [{"from": name, "to": names[0]} for name in names],
    }


async def main(path):
    async def mutate():
        revision = (await colony.ledger.graph()).revision
        while True:
            revision = (await colony.apply({"diff": generation(revision + 1)})).revision
            print("revision", revision, flush=True)

    async with open_colony(path, root=ROOT, cells=[Stage]) as colony, anyio.create_task_group() as tasks:
        first = colony.ref("/a", Stage)
        sent = (await first.ask(Stage.take, Numbered(-1))).count
        tasks.start_soon(mutate)
        while True:
            for _ in range(50):
                await first.tell(Stage.take, Numbered(sent))
                sent += 1
            await colony.flush()
            print("sent", sent, flush=True)


if __name__ == "__main__":
    anyio.run(main, sys.argv[1], backend=sys.argv[2])
