"""The baseline: nats-py on JetStream with file storage, no batching, and no disk at either end."""

import asyncio
import time
from pathlib import Path

import nats
from nats.js import JetStreamContext
from nats.js.api import RetentionPolicy

_ASKED = b"?"


async def _inbox(jetstream: JetStreamContext, name: str) -> JetStreamContext.PushSubscription:
    for each in "near", "far":
        await jetstream.add_stream(name=each, subjects=[each], retention=RetentionPolicy.WORK_QUEUE)
    return await jetstream.subscribe(name, durable=name, manual_ack=True)


async def far(url: str, folder: Path, absent: int) -> None:
    async with await nats.connect(url) as client:
        jetstream, handled = client.jetstream(), 0
        async for message in (await _inbox(jetstream, "far")).messages:
            handled += 1
            if message.data.startswith(_ASKED):
                await jetstream.publish("near", b"%d" % handled)
            await message.ack()


async def near(
    url: str, folder: Path, absent: int, payload: bytes, messages: int, asks: int
) -> tuple[float, list[float]]:
    async def ask() -> tuple[float, int]:
        began = time.perf_counter()
        await jetstream.publish("far", _ASKED + payload)
        reply = await inbox.next_msg(timeout=300)
        took = time.perf_counter() - began
        await reply.ack()
        return took, int(reply.data)

    async with await nats.connect(url) as client:
        jetstream = client.jetstream()
        inbox = await _inbox(jetstream, "near")
        await ask()
        trips = [(await ask())[0] for _ in range(asks)]
        began = time.perf_counter()
        await asyncio.gather(*[await jetstream.publish_async("far", payload) for _ in range(messages)])
        if (handled := (await ask())[1]) != asks + messages + 2:
            raise RuntimeError(f"{asks + messages + 2:,} were sent and {handled:,} handled")
        return time.perf_counter() - began, trips
