"""The same work on other runtimes: a hundred actors with a counter each, and a hundred messages in flight."""

import asyncio
import os
import threading
import time
from dataclasses import dataclass
from typing import Any, TypedDict

from benchmarks.runtime.flow import CELLS, IN_FLIGHT, percentiles, scratch


def queue_ring(hops: int, in_flight: int = IN_FLIGHT) -> float:
    async def main() -> float:
        queues: list[asyncio.Queue[int]] = [asyncio.Queue() for _ in range(CELLS)]
        counts, arrived = [0] * CELLS, asyncio.Queue[None]()

        async def link(n: int) -> None:
            mine, onward = queues[n], queues[(n + 1) % CELLS]
            while True:
                left = await mine.get()
                counts[n] += 1
                if left > 1:
                    onward.put_nowait(left - 1)
                else:
                    arrived.put_nowait(None)

        tasks, began = [asyncio.create_task(link(n)) for n in range(CELLS)], time.perf_counter()
        for n in range(in_flight):
            queues[n].put_nowait(hops // in_flight)
        for _ in range(in_flight):
            await arrived.get()
        seconds = time.perf_counter() - began
        assert sum(counts) == hops and not any(task.done() for task in tasks)
        return hops / seconds

    return asyncio.run(main())


def pykka(hops: int, fan_out: bool = False, in_flight: int = IN_FLIGHT) -> float:
    import pykka

    counts, arrived = [0] * (CELLS + 1), threading.Semaphore(0)

    class Link(pykka.ThreadingActor):
        def __init__(self, n: int) -> None:
            super().__init__()
            self.n = n

        def on_receive(self, left: int) -> None:
            counts[self.n] += 1
            if self.n == CELLS:
                for each in refs[:CELLS]:
                    each.tell(left)
            elif left > 1:
                refs[(self.n + 1) % CELLS].tell(left - 1)
            elif left:
                arrived.release()

    refs, began = [Link.start(n) for n in range(CELLS + 1)], time.perf_counter()
    if fan_out:
        for left in [0] * (hops // CELLS - 1) + [1]:
            refs[CELLS].tell(left)
    else:
        for n in range(in_flight):
            refs[n].tell(hops // in_flight)
    for _ in range(CELLS if fan_out else in_flight):
        arrived.acquire()
    seconds = time.perf_counter() - began
    pykka.ActorRegistry.stop_all()
    assert sum(counts[:CELLS]) == hops
    return hops / seconds


@dataclass
class _Token:
    left: int


def autogen_ring(hops: int) -> float:
    import autogen_core as core

    counts = [0] * CELLS

    class Link(core.RoutedAgent):
        @core.message_handler
        async def take(self, message: _Token, ctx: core.MessageContext) -> None:
            n = int(self.id.key)
            counts[n] += 1
            if message.left > 1:
                await self.publish_message(
                    _Token(message.left - 1), core.TopicId("ring", str((n + 1) % CELLS))
                )

    async def main() -> float:
        runtime = core.SingleThreadedAgentRuntime()
        await Link.register(runtime, "link", lambda: Link("a link"))
        await runtime.add_subscription(core.TypeSubscription("ring", "link"))
        runtime.start()
        began = time.perf_counter()
        for n in range(IN_FLIGHT):
            await runtime.publish_message(_Token(hops // IN_FLIGHT), core.TopicId("ring", str(n)))
        await runtime.stop_when_idle()
        assert sum(counts) == hops
        return hops / (time.perf_counter() - began)

    return asyncio.run(main())


class _Left(TypedDict):
    left: int


def langgraph_ring(hops: int) -> float:
    """A message is a thread of the graph, with a checkpoint for each hop."""
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import END, START, StateGraph
    from langgraph.types import Command

    counts, graph = [0] * CELLS, StateGraph(_Left)

    def link(n: int) -> Any:
        async def take(state: _Left) -> Any:
            counts[n] += 1
            return Command(
                update={"left": state["left"] - 1}, goto=f"c{(n + 1) % CELLS}" if state["left"] > 1 else END
            )

        return take

    for n in range(CELLS):
        graph.add_node(f"c{n}", link(n))
    graph.add_edge(START, "c0")

    async def main(folder: str) -> float:
        async with AsyncSqliteSaver.from_conn_string(f"{folder}/checkpoints.db") as saver:
            ring, began = graph.compile(checkpointer=saver), time.perf_counter()
            threads = (
                {"configurable": {"thread_id": str(n)}, "recursion_limit": hops} for n in range(IN_FLIGHT)
            )
            await asyncio.gather(*(ring.ainvoke({"left": hops // IN_FLIGHT}, thread) for thread in threads))
            assert sum(counts) == hops
            return hops / (time.perf_counter() - began)

    with scratch() as folder:
        return asyncio.run(main(folder))


def fsync_latency(writes: int) -> tuple[float, float]:
    """The least that a durable reply can take: one page appended and synced."""
    seconds = []
    with scratch() as folder, open(f"{folder}/log", "wb", buffering=0) as log:  # noqa: PTH123
        for _ in range(writes):
            began = time.perf_counter()
            log.write(bytes(4096))
            os.fsync(log.fileno())
            seconds.append(time.perf_counter() - began)
    return percentiles(seconds)
