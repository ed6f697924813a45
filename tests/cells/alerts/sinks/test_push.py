import threading
import time
from contextlib import asynccontextmanager

import pytest

from cells.alerts import outbox as shared
from cells.alerts.messages import Alert
from cells.alerts.sinks.push import OUTBOX, Push
from cells.selftests.clock import Clock
from colony import Cell, Context, handler, open_colony
from tests.cells.watch.rig import until


class FakeGate(Cell):
    @handler
    async def pass_on(self, alert: Alert, ctx: Context[None]) -> None:
        ctx.tell("push", alert)


class Pager:
    def __init__(self, colony, clock):
        self.colony, self.clock = colony, clock

    async def alert(self, name, severity="critical", **more):
        fields = {"teaser": name, "text": "all the lines", "keys": [name], **more}
        await self.colony.tell("/gate", Alert(1, self.clock.now, severity, **fields))

    async def comes_to(self, *expected):
        """Wait until the outbox's items have these statuses and counts of attempts."""

        async def is_so():
            await self.colony.wait_idle()
            await self.colony.flush()
            found = await self.colony.ledger.scan("/push", OUTBOX)
            return tuple((x.status, x.attempts) for x in found) == expected

        await until(is_so, str(expected))


@pytest.fixture
def clock():
    return Clock(time.time())


@asynccontextmanager
async def pushing(clock, *urls, db=None):
    async with open_colony(db, clock=clock) as colony:
        await colony.spawn("/gate", FakeGate())
        await colony.spawn("/push", Push(urls=list(urls)))
        yield Pager(colony, clock)
        assert await colony.ledger.dead_letters() == []


async def test_a_429_and_a_5xx_are_retried_across_restarts_and_nothing_is_repeated(web, clock, tmp_path):
    answers = [(429, {"Retry-After": "40"}), (503, {"Retry-After": "40"}), 200]
    web.answer = lambda *_: answers.pop(0)
    steps = (0, "waiting", 1), (30, "waiting", 1), (20, "waiting", 2), (9000, "sent", 3), (9000, "sent", 3)
    for wait, *expected in steps:
        clock.now += wait
        async with pushing(clock, f"json://{web.address}/hook", db=tmp_path / "colony.db") as pager:
            if not wait:
                await pager.alert("web died", brief="exit status 137")
            await pager.comes_to(tuple(expected))
    assert len(web.seen) == 3 and len({each["headers"]["Idempotency-Key"] for each in web.seen}) == 1
    [push] = web.taken
    assert (push["title"], push["type"]) == ("[CRITICAL 1] web died", "failure")
    assert push["message"].splitlines() == [
        "exit status 137",
        "For the full text: colony show 1",
        "This message was delayed by 3 hours.",
    ]


async def test_a_400_is_never_retried_and_blocks_nothing(web, clock):
    web.answer = lambda _, body: 400 if "web" in body["title"] else 200
    async with pushing(clock, f"json://{web.address}/hook") as pager:
        await pager.alert("web")
        await pager.alert("db")
        await pager.comes_to(("refused", 1), ("sent", 1))


async def test_what_waits_for_a_broken_url_goes_to_its_replacement(web, clock, tmp_path):
    web.answer = lambda path, _: 500 if path == "/typo" else 200
    async with pushing(clock, f"json://{web.address}/typo", db=tmp_path / "colony.db") as pager:
        await pager.alert("web")
        await pager.comes_to(("waiting", 1))
    async with pushing(clock, f"json://{web.address}/hook", db=tmp_path / "colony.db") as pager:
        await pager.comes_to(("sent", 2))


async def test_the_next_push_says_how_many_alerts_a_full_outbox_dropped(web, clock, monkeypatch):
    monkeypatch.setattr(shared, "MAX_WAITING", 2)
    web.answer = lambda *_: 500 if len(web.seen) == 1 else 200
    async with pushing(clock, f"json://{web.address}/hook") as pager:
        await pager.alert("web", "warning")
        await pager.comes_to(("waiting", 1))
        await pager.alert("db", "warning")
        await pager.alert("mail", "warning")
        await pager.comes_to(("refused", 1), ("waiting", 0), ("waiting", 0))
        clock.now += 60
        await pager.comes_to(("refused", 1), ("sent", 1), ("sent", 1))
    assert ["dropped 1 older alert" in each["message"] for each in web.taken] == [True, False]


async def test_an_alert_that_is_dropped_while_a_push_is_on_its_way_is_counted_in_the_next(
    web, clock, monkeypatch
):
    monkeypatch.setattr(shared, "MAX_WAITING", 3)
    arrived, over = threading.Event(), threading.Event()
    web.answer = lambda *_: 200 if arrived.set() or over.wait(100) else 500

    async def has_arrived():
        return arrived.is_set()

    async with pushing(clock, f"json://{web.address}/hook?rto=100") as pager:
        await pager.alert("web")
        await until(has_arrived, "the first push")
        for name, severity in ("db", "warning"), ("mail", "critical"), ("disk", "critical"):
            await pager.alert(name, severity)
        await pager.comes_to(("waiting", 0), ("refused", 0), ("waiting", 0), ("waiting", 0))
        over.set()
        await pager.comes_to(("sent", 1), ("refused", 0), ("sent", 1), ("sent", 1))
    assert ["dropped 1 older alert" in each["message"] for each in web.taken] == [False, True, False]


async def test_a_service_that_hangs_holds_up_neither_another_nor_the_cell(web, clock):
    over = threading.Event()
    web.answer = lambda path, _: 200 if path == "/well" or over.wait(100) else 500
    async with pushing(clock, f"json://{web.address}/hangs?rto=100", f"json://{web.address}/well") as pager:
        await pager.alert("web")
        await pager.alert("db")
        await pager.comes_to(("waiting", 0), ("sent", 1), ("waiting", 0), ("sent", 1))
        over.set()
        await pager.comes_to(*[("sent", 1)] * 4)


async def test_a_failing_topic_neither_repeats_nor_delays_the_others_and_catches_up_in_order(web, clock):
    def titles(topic):
        return [each["title"] for each in web.taken if each["topic"] == topic]

    web.answer = lambda _, body: 500 if body["topic"] == "bad" else 200
    both = ["[CRITICAL 1] web", "[RECOVERED 1] web"]
    async with pushing(clock, f"ntfy://{web.address}/good/bad") as pager:
        await pager.alert("web")
        await pager.comes_to(("waiting", 1))
        clock.now += 6
        await pager.comes_to(("waiting", 2))
        web.answer = lambda *_: 200
        await pager.alert("web", "recovered")
        await pager.comes_to(("waiting", 2), ("waiting", 1))
        assert (titles("good"), titles("bad")) == (both, [])
        clock.now += 60
        await pager.comes_to(("sent", 3), ("sent", 2))
    assert (titles("good"), titles("bad")) == (both, both)


async def test_after_an_outage_criticals_go_first_and_each_incident_keeps_its_order(web, clock):
    web.answer = lambda *_: (503, {"Retry-After": "60"}) if len(web.seen) == 1 else 200
    async with pushing(clock, f"json://{web.address}/hook") as pager:
        await pager.alert("disk", "warning")
        await pager.comes_to(("waiting", 1))
        await pager.alert("web", "recovered")
        await pager.alert("web")
        await pager.comes_to(("waiting", 1), ("waiting", 0), ("waiting", 0))
        clock.now += 61
        await pager.comes_to(("sent", 2), ("sent", 1), ("sent", 1))
    assert [x["title"] for x in web.taken] == ["[RECOVERED 1] web", "[CRITICAL 1] web", "[WARNING 1] disk"]
