"""Letters sent to an address, as opposed to along an edge: from outside, and a cell's asks."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import anyio
import anyio.lowlevel

from colony import paths
from colony.errors import ColonyClosed, Undeliverable, did_you_mean
from colony.graph import Node
from colony.ledger.records import Dead, Letter, Turn
from colony.runtime.actor import Actor
from colony.runtime.asks import Ask, waits_for
from colony.runtime.post import Emission

if TYPE_CHECKING:
    from colony.runtime.engine import Runtime

MAX_BACKLOG = 64 << 20
"""The weight of overflowed mail, at a cell or at one that it feeds, past which outside senders wait."""


class Intake:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._post = runtime.post
        self._room: anyio.Event | None = None

    def note_room(self) -> None:
        if self._room:
            self._room.set()
            self._room = None

    async def _admit(self, to: Actor | str, sender: str | None) -> None:
        runtime = self._runtime
        await anyio.lowlevel.checkpoint()
        while not runtime.stopping:
            if sender is None:
                runtime.disk.refuse_if_full()
            await runtime.journal.wait_for_room()
            if not self.congested(to if isinstance(to, str) else to.path):
                break
            self._room = self._room or anyio.Event()
            await self._room.wait()
        if runtime.stopping:
            raise ColonyClosed("the colony is stopping, or has stopped")

    def congested(self, path: str) -> bool:
        graph, actors = self._runtime.graph, self._runtime.actors
        if self._runtime.disk.full and not ((node := graph.node(path)) and node.guarded):
            return True
        nodes = (graph.node(each) for each in (path, *(edge.target for edge in graph.edges_from(path))))
        return any(node and not node.is_hive and actors[node.id].overflow >= MAX_BACKLOG for node in nodes)

    async def tell(self, to: Actor, emission: Emission, sender: str | None) -> int:
        await self._admit(to, sender)
        return self._send(None, sender, to, emission).id

    async def tell_path(self, path: str, emission: Emission) -> int:
        await self._admit(path, None)
        node = self._runtime.graph.node(path)
        if node is None or not node.is_hive:
            return self._send(None, None, self._resolve(None, None, path, emission), emission).id
        # The rim has no turn of its own, but one letter must begin the trace however many cells it reaches.
        letter = self._post.letter(None, None, path, emission)
        self._runtime.journal.batch.turns.append(Turn(letter.id, letter.trace, node.id, letter.at, 0.0))
        self._post.route(letter, None, emission, letter.at, hive=path)
        return letter.id

    async def ask(self, to: Actor, emission: Emission, sender: str | None) -> Any:
        await self._admit(to, sender)
        ask = self._runtime.asks.begin(Ask(to, self._send(None, sender, to, emission, asking=True).id))
        try:
            reply = await ask.wait()
        except Undeliverable:
            await self._runtime.journal.flush()
            raise
        await self._runtime.journal.flush()
        return reply

    def ask_in_turn(
        self, caller: Actor, cause: Letter, path: str, emission: Emission, asked: Counter[str]
    ) -> Ask:
        to = self._resolve(cause, caller.path, path, emission)
        # Counting for each callee keeps the keys the same when concurrent asks start in another order.
        stem = f"{to.id}:{emission[0]}"
        asked[stem] += 1
        key = f"{stem}:{asked[stem]}"
        ask = (caller.asks or {}).get(key)
        if not (ask and ask.done.is_set()) and waits_for(to, caller):
            detail = f"{caller.path} asks {to.path}, which is waiting for {caller.path}"
            raise self._refusal(self._post.letter(cause, caller.path, to, emission), Dead.ASK_CYCLE, detail)
        if ask is None:
            letter = self._send(cause, caller.path, to, emission, asking=True)
            ask = self._runtime.asks.begin(Ask(to, letter.id, (caller.id, key)))
            caller.asks = caller.asks or {}
            caller.asks[key] = ask
        self._runtime.workers.wake(to)  # During shutdown it may have been passed over.
        return ask

    def _resolve(self, cause: Letter | None, sender: str | None, path: str, emission: Emission) -> Actor:
        try:
            return self.find(sender, path, emission[0])
        except Undeliverable as error:
            self._post.bury(self._post.letter(cause, sender, path, emission), Dead(error.code), error.detail)
            raise

    def find(self, sender: str | None, path: str, route: str) -> Actor:
        """Return the cell that would take a letter, or raise `Undeliverable`."""
        graph = self._runtime.graph
        if path == paths.DOOR and not any(edge.source == sender for edge in graph.edges_to(path)):
            raise Undeliverable(
                Dead.NO_ROUTE.value, f"only a cell that the root document wired may reach {path}"
            )
        node = graph.node(path)
        if node is None or node.is_hive:
            raise Undeliverable(Dead.NO_SUCH_CELL.value, f"there is no cell at {path}{self._nearby(path)}")
        if not node.takes(route):
            raise Undeliverable(Dead.NO_HANDLER.value, _does_not_handle(node, route))
        return self._runtime.actors[node.id]

    def _nearby(self, path: str) -> str:
        return did_you_mean(path, (x for x in self._runtime.graph.children(paths.parent(path)) if x != path))

    def _send(
        self, cause: Letter | None, sender: str | None, to: Actor, emission: Emission, *, asking: bool = False
    ) -> Letter:
        letter = self._post.letter(cause, sender, to, emission)
        if to.removed:
            raise self._refusal(letter, Dead.CELL_REMOVED, f"{to.path} was removed")
        if letter.ttl <= 0:
            raise self._refusal(letter, Dead.TTL_EXPIRED, self._post.ttl_detail)
        if asking and to.resting:
            detail = f"{to.path} failed {to.failures_in_a_row} times in a row and is resting"
            raise self._refusal(letter, Dead.CELL_RESTING, detail)
        self._post.deliver(letter, to)
        return letter

    def _refusal(self, letter: Letter, code: Dead, detail: str) -> Undeliverable:
        self._post.bury(letter, code, detail)
        return Undeliverable(code.value, detail)


def _does_not_handle(node: Node, route: str) -> str:
    return f"{node.path} handles {', '.join(sorted(node.handles)) or 'nothing'}, not {route}"
