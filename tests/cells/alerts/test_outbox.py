from collections import defaultdict
from contextlib import asynccontextmanager

import anyio
import pytest

from cells.alerts.outbox import (
    MAX_FINISHED,
    MAX_ITEMS,
    MAX_WAITING,
    Attempt,
    AttemptResult,
    Outbox,
    OutboxItem,
    OutboxState,
)
from colony import Cell, Context, Message, Started, Table, handler
from colony.testing import simulate
from tests.cells.clock import set_clock

DAY = 86400


class Item(OutboxItem):
    target: str
    text: str

    def queue(self):
        return self.target

    def is_urgent(self):
        return self.text.endswith("!")

    def incidents(self):
        return [self.text]


class Send(Message):
    target: str
    text: str


ITEMS = Table("outbox", Item, key="serial")


class Service:
    def __init__(self):
        self.answers = defaultdict(lambda: AttemptResult("sent"))
        self.calls = []

    async def __call__(self, item):
        self.calls.append((round(anyio.current_time()), item.text))
        if isinstance(answer := self.answers[item.target], Exception):
            raise answer
        return answer

    @asynccontextmanager
    async def colony(self, path=None):
        service = self

        class Mailer(Cell):
            @handler
            async def send(self, order: Send, ctx: Context[OutboxState]) -> None:
                await Outbox(ITEMS, ctx).add(Item(order.target, order.text))

            @handler
            async def _started(self, _: Started, ctx: Context[OutboxState]) -> None:
                await Outbox(ITEMS, ctx).resume()

            @handler
            async def _attempt(self, order: Attempt, ctx: Context[OutboxState]) -> None:
                await Outbox(ITEMS, ctx).attempt(order.target, service)

        async with simulate(path, root={"cells": {"mailer": {"type": "Mailer"}}}, cells=[Mailer]) as colony:
            yield colony


@pytest.fixture
def service():
    return Service()


async def send(colony, target, *texts):
    for text in texts:
        await colony.tell("/mailer", Send(target, str(text)))
        await colony.wait_idle()


async def items(colony):
    await colony.flush()
    return await colony.ledger.scan("/mailer", ITEMS, limit=2 * MAX_ITEMS)


async def test_a_dead_target_keeps_its_order_for_days_and_delays_no_other(service, tmp_path, autojump_clock):
    service.answers["dead"] = AttemptResult("retry", "down")
    async with service.colony(tmp_path / "db") as colony:
        await send(colony, "dead", "first", "second")
        await send(colony, "live", "other")
        await anyio.sleep(40)
        assert service.calls == [(0, "first"), (0, "other"), (5, "first"), (15, "first"), (35, "first")]
    async with service.colony(tmp_path / "db") as colony:
        await anyio.sleep(2 * DAY)
        service.answers.clear()
        service.calls.clear()
        await anyio.sleep(600)
        assert [text for _, text in service.calls] == ["first", "second"]


@pytest.mark.parametrize(("pauses_all", "other_at"), [(False, 0), (True, 7200)])
async def test_a_requested_wait_is_kept_though_longer_than_the_backoff(
    service, pauses_all, other_at, autojump_clock
):
    service.answers["busy"] = AttemptResult("retry", "429", 7200, pauses_all)
    async with service.colony() as colony:
        await send(colony, "busy", "first")
        service.answers.clear()
        await send(colony, "live", "other")
        await anyio.sleep(DAY)
    assert sorted(service.calls) == sorted([(0, "first"), (7200, "first"), (other_at, "other")])


@pytest.mark.parametrize("ahead", [3600, 365 * DAY])
@pytest.mark.parametrize("pauses_all", [False, True])
async def test_a_wait_that_began_under_a_clock_that_was_ahead_ends(
    service, ahead, pauses_all, monkeypatch, autojump_clock
):
    service.answers["busy"] = AttemptResult("retry", "429", 60, pauses_all)
    set_clock(monkeypatch, ahead=ahead)
    async with service.colony() as colony:
        await send(colony, "busy", "first")
        service.answers.clear()
        set_clock(monkeypatch, ahead=0)
        await send(colony, "live", "other")
        await anyio.sleep(59)
        assert [text for _, text in service.calls] == (["first"] if pauses_all else ["first", "other"])
        await anyio.sleep(2)
        assert [x.status for x in await items(colony)] == ["sent", "sent"]


async def test_an_error_in_sending_is_retried_and_its_text_is_not_kept(service, autojump_clock):
    service.answers["odd"] = OSError("https://secret@example.org")
    async with service.colony() as colony:
        await send(colony, "odd", "first")
        assert [x.detail for x in await items(colony)] == ["sending failed (OSError)"]
        service.answers.clear()
        await anyio.sleep(6)
        assert [x.status for x in await items(colony)] == ["sent"]


async def test_a_busy_target_pushes_out_nothing_that_waits(service, autojump_clock):
    service.answers["dead"] = AttemptResult("retry", "down")
    async with service.colony() as colony:
        await send(colony, "dead", "kept")
        await send(colony, "live", *range(MAX_FINISHED + 10))
        first, *rest = await items(colony)
        assert (first.text, first.status, len(rest), rest[0].text) == ("kept", "waiting", MAX_FINISHED, "10")


async def test_a_full_outbox_drops_from_its_longest_queue_and_says_so(service, caplog, autojump_clock):
    service.answers["short"] = service.answers["long"] = AttemptResult("retry", "down")
    async with service.colony() as colony:
        await send(colony, "short", "kept")
        await send(colony, "long", "kept!", *range(MAX_WAITING - 1))
        [dropped] = [x for x in await items(colony) if x.status != "waiting"]
    assert (dropped.text, dropped.status) == ("0", "refused")
    assert dropped.detail == "dropped: over 1,000 were waiting"
    assert f"/mailer will not send item 3 to long: {dropped.detail}" in caplog.text


@pytest.mark.parametrize(("requested", "sent_at"), [(0, 1000), (7200, 7200)])
async def test_an_urgent_item_ends_a_backoff_but_not_a_wait_that_the_service_asked_for(
    service, requested, sent_at, autojump_clock
):
    service.answers["phone"] = AttemptResult("retry", "down", requested)
    async with service.colony() as colony:
        await send(colony, "phone", "warning")
        await anyio.sleep(1000)
        service.answers.clear()
        service.calls.clear()
        await send(colony, "phone", "fire!")
        await anyio.sleep(DAY)
    assert service.calls == [(sent_at, "fire!"), (sent_at, "warning")]


async def test_an_urgent_item_is_tried_every_minute(service, autojump_clock):
    service.answers["phone"] = AttemptResult("retry", "down")
    async with service.colony() as colony:
        await send(colony, "phone", "fire!")
        await anyio.sleep(3600)
    assert service.calls[-1][0] - service.calls[-2][0] == 60
