"""Measures page times and a colony's speed, with the client in another process."""

import multiprocessing
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import anyio
import anyio.to_thread
from msgspec import Struct

from benchmarks.page import client
from benchmarks.page.shop import FIRST_ORDER, RARE_TEXT, open_shop, place_orders
from colony import Colony
from colony.ledger.search.scan import Criteria
from colony.server import serve
from colony.server.access import token_for

Call = Callable[..., Awaitable[Any]]
"""Takes a function of `client`, and its arguments after the URL and the token."""

_ORDERS_AT_ONCE = 500
_LATER_ORDERS = 100_000_000


class Timing(Struct, frozen=True):
    median: float
    longest: float
    status: int
    found: int | None
    """The number of search results."""
    ran_out: bool


class Speed(Struct, frozen=True):
    """In hops a second."""

    by_clock: float
    by_cpu: float
    """By the CPU time of the colony's process. Other work on the machine disturbs this less."""


@asynccontextmanager
async def _served(path: Path) -> AsyncIterator[tuple[Colony, Call]]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        async with open_shop(path) as colony:
            url, token = await serve(colony, port=0), token_for(path)

            async def call(function: Callable[..., Any], *arguments: object) -> Any:
                return await anyio.to_thread.run_sync(pool.apply, function, (url, token, *arguments))

            await call(client.time_page, "/")  # The process starts, and the templates are compiled.
            yield colony, call


async def _addresses(colony: Colony) -> dict[str, Mapping[str, object]]:
    find = colony.ledger.search.traces
    [oldest] = (await find(Criteria(text=RARE_TEXT), 600)).items
    [newest] = (await find(Criteria(cell="/intake", limit=1), 600)).items
    middle = datetime.fromtimestamp((oldest.at + newest.at) / 2, UTC).isoformat()
    traces, dead = {"find": "traces"}, {"find": "dead_letters"}
    return {
        "the first page": {},
        "a cell": {"cell": "/stock"},
        "a keyed cell": {"cell": "/customer"},
        "one key": {"cell": "/customer", "key": "c7"},
        "the oldest trace": {"trace": oldest.envelope.trace},
        "the newest trace": {"trace": newest.envelope.trace},
        "the models": {"models": "all"},
        "traces: all": traces,
        "traces: a common text": traces | {"text": "ring twice"},
        "traces: a cell and a key": traces | {"cell": "/customer", "key": "c7"},
        "traces: until half way": traces | {"until": middle},
        "traces: a text at the far end": traces | {"text": RARE_TEXT.upper()},
        "traces: a number at the far end": traces | {"text": str(FIRST_ORDER)},
        "traces: an absent text": traces | {"text": "no such thing"},
        "traces: common fields, never together": traces | {"cell": "/stock", "type": "Refund"},
        "dead letters: all": dead,
        "dead letters: a code": dead | {"type": "no_route"},
        "dead letters: a number at the far end": dead | {"text": str(FIRST_ORDER)},
        "dead letters: an absent text": dead | {"text": "no such thing"},
        "mutations: all": {"find": "mutations"},
    }


async def page_times(path: Path) -> dict[str, Timing]:
    timings = {}
    async with _served(path) as (colony, call):
        for name, query in (await _addresses(colony)).items():
            median, longest, status, html = await call(client.time_page, f"/?{urlencode(query)}")
            found = html.count('<div class="entry"') if "find" in query else None
            timings[name] = Timing(median, longest, status, found, "ran out of time" in html)
    return timings


async def speeds(path: Path, address: str, rounds: int, seconds: float) -> list[tuple[Speed, Speed]]:
    """Return for each round the speed with no page open, and with one."""
    async with _served(path) as (colony, call), anyio.create_task_group() as tasks:

        async def keep_busy() -> None:
            first = _LATER_ORDERS + 1
            while True:
                await place_orders(colony, first, _ORDERS_AT_ONCE, refunds=False)
                first += _ORDERS_AT_ONCE

        async def speed(is_open: bool) -> Speed:
            before, began = (await colony.ledger.totals()).envelopes, time.perf_counter()
            cpu = time.process_time()
            await (call(client.keep_open, address, seconds) if is_open else anyio.sleep(seconds))
            hops = (await colony.ledger.totals()).envelopes - before
            return Speed(hops / (time.perf_counter() - began), hops / (time.process_time() - cpu))

        tasks.start_soon(keep_busy)
        await anyio.sleep(seconds / 2)
        pairs = []
        for number in range(rounds):
            by_openness = {x: await speed(x) for x in ((False, True) if number % 2 else (True, False))}
            pairs.append((by_openness[False], by_openness[True]))
        tasks.cancel_scope.cancel()
    return pairs
