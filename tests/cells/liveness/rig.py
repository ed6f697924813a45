"""A NATS server of the test's own, and small cells to put on either side of it."""

import shutil
import subprocess
from pathlib import Path

import anyio
from msgspec import Struct

from colony import Cell, Context, Message, State, Table, Undeliverable, handler
from tests.programs import need
from tests.server.rig import free_port, wait_for_port


class Nats:
    def __init__(self, folder: Path) -> None:
        self.port = free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self._program, self._folder = need("nats-server"), folder
        self._process: subprocess.Popen | None = None

    def start(self, settings: str = "", *, jetstream: bool = True) -> "Nats":
        store = f'jetstream {{ store_dir: "{self._folder / "store"}" }}' if jetstream else ""
        (config := self._folder / "nats.conf").write_text(
            f"listen: 127.0.0.1:{self.port}\n{store}\n{settings}"
        )
        with (self._folder / "nats.log").open("a") as log:
            self._process = subprocess.Popen([self._program, "-c", config], stderr=log)
        wait_for_port(self.port)
        return self

    def kill(self, *, and_its_store: bool = False) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        if and_its_store:
            shutil.rmtree(self._folder / "store")


def bridge(nats: Nats, node: str, peers: list[str], access: dict | None = None, **params) -> dict:
    reach = {"servers": [nats.url], **(access or {})}
    return {"type": "bridge", "params": {"node": node, "peers": peers, "nats": reach, **params}}


def remote(peer: str, export: str, **params) -> dict:
    return {"type": "remote", "params": {"peer": peer, "export": export, **params}}


def edges(*pairs: str) -> list[dict]:
    return [dict(zip(("from", "to"), pair.split(">"), strict=True)) for pair in pairs]


class Job(Message):
    number: int
    text: str = ""


class Done(Message):
    number: int


class Got(Struct):
    serial: int
    route: str
    fields: dict
    sender: str | None
    context: dict


class Serials(State):
    last: int = 0


GOT = Table("got", Got, key="serial")


def note(ctx: Context[Serials]) -> None:
    ctx.state.last += 1
    envelope = ctx.envelope
    ctx.table(GOT).put(Got(ctx.state.last, envelope.hop["route"], ctx.plain(), ctx.sender, envelope.context))


class Recorder(Cell):
    @handler
    async def record(self, _: Message, ctx: Context[Serials]) -> None:
        note(ctx)


class Doubler(Cell):
    delay: float = 0.0
    tells: bool = False

    emits = (Done,)

    @handler
    async def work(self, job: Job, ctx: Context[Serials]) -> Done:
        if job.number < 0:
            raise ValueError("no such job")
        if self.delay:
            await anyio.sleep(self.delay)
        note(ctx)
        if self.tells:
            ctx.emit(Done(2 * job.number))
        return Done(2 * job.number)


class Asker(Cell):
    """Asks the cell at `far`, and returns the reply or the failure."""

    @handler
    async def go(self, job: Job, ctx: Context[None]) -> Done | str:
        try:
            return await ctx.ask("far", Doubler.work, job)
        except Undeliverable as error:
            return str(error)


CELLS = Recorder, Doubler, Asker


async def got(ledger, path: str) -> list[Got]:
    return await ledger.scan(path, GOT, limit=10_000)


async def numbers(ledger, path: str, *, at_least: int = 0) -> list[int]:
    """Return nothing until there are so many."""
    found = [each.fields["number"] for each in await got(ledger, path)]
    return found if len(found) >= at_least else []
