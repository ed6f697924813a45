"""Colonies as processes of `colony run`, and the cells that they import from here."""

import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import httpx

from cells.council.ballots import Ballot, BallotAnswer
from colony import Cell, Context, Message, Started, handler, open_ledger
from tests.cells.liveness.rig import Doubler, Job, Recorder, Serials, got
from tests.server.rig import TOKEN, free_port, listens, until

__all__ = ["Doubler", "Feeder", "Freezer", "Node", "Recorder", "ScriptedSeat"]


class Freeze(Message):
    pass


class Freezer(Cell):
    @handler
    async def freeze(self, _: Freeze, ctx: Context[None]) -> None:
        """No cell gets another turn, while the event loop and its server run on."""
        for cell in ctx._turn.services.directory.cells.values():
            cell.paused = True


class Feeder(Cell):
    """Emits numbered jobs, five at a time."""

    emits = (Job,)

    @handler
    async def _feed(self, _: Started, ctx: Context[Serials]) -> None:
        for _ in range(5):
            ctx.emit(Job(ctx.state.last))
            ctx.state.last += 1
        ctx.schedule(Started(), after=0.05, key="feed")


class ScriptedSeat(Cell):
    @handler
    async def vote(self, ballot: Ballot) -> BallotAnswer:
        await anyio.sleep(1.5)
        return BallotAnswer(scores=[0.0, -3.0])


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)


class Node:
    def __init__(self, folder: Path, name: str) -> None:
        self.name, self.port, self.folder = name, free_port(), folder / name
        self.db, self.log, self._pids = (self.folder / x for x in ("colony.db", "log", "pids"))
        self._root = self.folder / "colony.toml"
        self._children: list[subprocess.Popen] = []
        self.folder.mkdir()
        self._pids.touch()
        self.command = [sys.executable, "-m", "colony.cli", "run", str(self._root), "--db", str(self.db)]
        self.command += ["--listen", f"127.0.0.1:{self.port}", "--import", __name__]

    def launcher(self, *, kills: bool) -> list[str]:
        """A relaunch command, as an operator might write it."""
        kill = f"kill -9 $(tail -1 {self._pids}); " * kills
        return ["sh", "-c", f"{kill}{shlex.join(self.command)} >>{self.log} 2>&1 & echo $! >>{self._pids}"]

    @property
    def launches(self) -> int:
        return len(self._pids.read_text().split())

    def start(self, **root: object) -> None:
        if root:
            self._root.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in root.items()))
        with self.log.open("a") as log, self._pids.open("a") as pids:
            environment = {**os.environ, "COLONY_TOKEN": TOKEN}
            child = subprocess.Popen(self.command, stderr=log, env=environment, cwd=Path(__file__).parents[3])
            print(child.pid, file=pids)
        self._children.append(child)

    async def is_up(self) -> None:
        await until(lambda: listens(self.port), 60)

    def kill(self) -> None:
        for pid in map(int, self._pids.read_text().split()):
            with suppress(OSError):
                if str(self.db) in Path(f"/proc/{pid}/cmdline").read_text():
                    os.kill(pid, signal.SIGKILL)
        for child in self._children:
            child.wait()

    async def http(self, path: str, body: object = None) -> httpx.Response:
        async with httpx.AsyncClient(verify=False, trust_env=False, timeout=30) as client:
            url, headers = f"http://127.0.0.1:{self.port}{path}", {"Authorization": f"Bearer {TOKEN}"}
            response = await client.request(
                "GET" if body is None else "POST", url, json=body, headers=headers
            )
        return response.raise_for_status()

    async def got(self, path: str, *, at_least: int = 0) -> list[dict]:
        async with open_ledger(self.db) as ledger:
            found = [each.fields for each in await got(ledger, path)]
        return found if len(found) >= at_least else []


class Cable:
    """Carries a port to another, unless it is cut."""

    def __init__(self, to: int) -> None:
        self.port, self._to, self._is_cut = free_port(), to, False
        self._scopes: list[anyio.CancelScope] = []

    def cut(self, is_cut: bool = True) -> None:
        self._is_cut = is_cut
        while self._scopes:
            self._scopes.pop().cancel()

    async def _carry(self, near) -> None:
        async def pour(source, sink) -> None:
            with suppress(anyio.BrokenResourceError):
                async for data in source:
                    await sink.send(data)
            tasks.cancel_scope.cancel()

        with suppress(OSError):
            async with (
                near,
                await anyio.connect_tcp("127.0.0.1", self._to) as far,
                anyio.create_task_group() as tasks,
            ):
                self._scopes.append(tasks.cancel_scope)
                for ends in () if self._is_cut else ((near, far), (far, near)):
                    tasks.start_soon(pour, *ends)

    @asynccontextmanager
    async def laid(self):
        listener = await anyio.create_tcp_listener(local_host="127.0.0.1", local_port=self.port)
        async with listener, anyio.create_task_group() as tasks:
            tasks.start_soon(listener.serve, self._carry)
            yield self
            tasks.cancel_scope.cancel()
