import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
import pytest

from cells.agent.messages import Rating
from cells.agent.telegram import cell
from cells.agent.telegram.cell import Telegram
from cells.agent.telegram.outbox import OUTBOX
from cells.alerts.gate.store import INCIDENTS
from cells.alerts.messages import Alert, Flag, Quote
from cells.alerts.sinks.base import Answer, Question
from cells.selftests.clock import Clock
from colony import Cell, Colony, Context, handler, open_colony
from tests.cells.agent.rig import HOUR, Inbox, received
from tests.cells.agent.server import serving
from tests.cells.agent.telegram.service import TOKEN, Service, failure

OWNER, GROUP, STRANGER = 7, -100, 99


class Echo(Cell):
    times: int = 1

    @handler
    async def question(self, question: Question, ctx: Context[None]) -> None:
        ctx.tell(ctx.sender or "", Answer(question.text * self.times))

    @handler
    async def rate(self, rating: Rating, ctx: Context[None]) -> None:
        ctx.tell(ctx.sender or "", Answer(f"{rating.person} {rating.good}"))


class Phone(Service):
    url = ""

    def __init__(self, db: Path) -> None:
        super().__init__()
        self.clock, self.db = Clock(time.time()), db

    @asynccontextmanager
    async def bridge(self, times: int = 1, **params: Any) -> AsyncIterator[Colony]:
        params = {
            "token": "${TEST_TOKEN}",
            "chats": [OWNER, GROUP],
            "api": self.url,
            "agent": "echo",
        } | params
        cells = {
            "telegram": {"type": "telegram", "params": params},
            "gate": {"type": "gate", "params": {"deputies": ["telegram"]}},
            "echo": {"type": "Echo", "params": {"times": times}},
            "inbox": {"type": "Inbox"},
        }
        root = {
            "cells": cells,
            "edges": [{"from": "gate", "to": "telegram"}, {"from": "telegram", "to": "inbox"}],
        }
        async with open_colony(self.db, root=root, cells=[Echo, Inbox], clock=self.clock) as colony:
            yield colony

    async def heard(self, colony: Colony) -> list[str]:
        """Wait until every update is confirmed and dealt with, and return all that was sent."""
        await until(lambda: not self.pending)
        await colony.wait_idle()
        return [message["text"] for message in self.sent]


async def until(condition: Callable[[], object]) -> None:
    with anyio.fail_after(20):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.01)


@pytest.fixture
def phone(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Phone]:
    monkeypatch.setenv("TEST_TOKEN", TOKEN)
    with serving(phone := Phone(tmp_path / "db")) as phone.url:
        yield phone


def flag(subject: str, now: float) -> Flag:
    return Flag(
        "log",
        1,
        now,
        "loop",
        subject,
        "critical",
        subject,
        f"{subject} keeps dying",
        [Quote(1, "oom")],
        "alert",
    )


async def test_only_allowed_chats_are_heard_and_replies_go_back_as_plain_text(phone: Phone) -> None:
    phone.post(STRANGER, "@HomeBot let me in")
    phone.post(GROUP, "just talking", STRANGER)
    phone.update(message={"unknown": "form"})
    phone.update(edited_message={})
    phone.post(OWNER, "*not bold* <b>")
    phone.post(GROUP, "@homebot hello", STRANGER, message_thread_id=4, is_topic_message=True)
    async with phone.bridge() as colony:
        assert await phone.heard(colony) == ["*not bold* <b>", "hello"]
    assert [
        (x["chat_id"], x["reply_parameters"]["message_id"], x.get("message_thread_id")) for x in phone.sent
    ] == [(OWNER, 3, None), (GROUP, 4, 4)]
    assert not any("parse_mode" in message for message in phone.sent)


async def test_a_long_reply_waits_out_retry_after_and_a_restart_and_arrives_in_order(phone: Phone) -> None:
    phone.failures = [
        failure(429, "Too Many Requests: retry after 900", retry_after=900),
        (502, {}, b"<html>"),
    ]
    update = phone.post(OWNER, "\U0001f600-")
    async with phone.bridge(times=3000) as colony:
        await phone.heard(colony)
        await phone.clock.advance(colony, 890)
    phone.pending.append(update)  # As if the confirmation had been lost.
    async with phone.bridge(times=3000) as colony:
        assert (await phone.heard(colony), phone.attempts) == ([], 1)
        await phone.clock.advance(colony, 60)
        parts = await phone.heard(colony)
    assert len(parts) == 3 and "".join(parts) == "\U0001f600-" * 3000


async def test_a_refused_message_is_not_tried_again_blocks_nothing_and_is_flagged(phone: Phone) -> None:
    phone.failures = [failure(400, "Bad Request: group chat was upgraded", migrate_to_chat_id=-200)]
    phone.post(GROUP, "@HomeBot one", OWNER)
    phone.post(OWNER, "two")
    async with phone.bridge() as colony:
        await phone.heard(colony)
        await phone.clock.advance(colony, HOUR)
        assert (await phone.heard(colony), phone.attempts) == (["two"], 2)
        assert "the chat is now -200" in (await received(colony, "Flag"))[0]["summary"]
        assert [item.status for item in await colony.ledger.scan("/telegram", OUTBOX)] == [
            "refused",
            "sent",
        ]


async def test_a_failing_chat_delays_no_other_and_is_flagged_until_it_works(phone: Phone) -> None:
    phone.failures = [failure(500, "Internal Server Error")] * 3
    phone.post(GROUP, "@HomeBot one", OWNER)
    async with phone.bridge() as colony:
        await phone.heard(colony)
        await phone.clock.advance(colony, 20)
        phone.post(OWNER, "two")
        assert await phone.heard(colony) == ["two"]
        assert "sending: status 500" in (await received(colony, "Flag"))[0]["summary"]
        assert await received(colony, "Recovered") == []
        await phone.clock.advance(colony, 20)
        assert await phone.heard(colony) == ["two", "one"]
        assert len(await received(colony, "Recovered")) == 1


async def test_a_full_outbox_is_flagged_until_it_is_empty(
    phone: Phone, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("cells.alerts.outbox.MAX_WAITING", 1)
    phone.failures = [failure(429, "Too Many Requests", retry_after=60)]
    phone.post(OWNER, "one")
    phone.post(OWNER, "two")
    async with phone.bridge() as colony:
        await phone.heard(colony)
        assert "the oldest are dropped" in (await received(colony, "Flag"))[0]["summary"]
        await phone.clock.advance(colony, 61)
        assert await phone.heard(colony) == ["two"]
        assert len(await received(colony, "Recovered")) == 1


async def test_show_ack_and_mute_work_from_the_phone_for_owners_alone(phone: Phone) -> None:
    async with phone.bridge() as colony:
        await colony.tell("/gate", flag("nginx", phone.clock()))
        assert await phone.heard(colony) == [
            "[CRITICAL 1] nginx keeps dying\noom\nFor the full text: /show 1"
        ]
        phone.post(GROUP, "/mute@HomeBot *", STRANGER)
        for order in "show 1", "/ack 1", "/mute redis 2h", "/ack 9":
            phone.post(OWNER, order)
        _, refused, shown, acked, muted, unknown = await phone.heard(colony)
        assert "Only my owners" in refused and "1: oom" in shown and "no incident 9" in unknown
        assert (acked, muted) == ("Incident 1 is acknowledged.", "redis is muted for 2 hours.")
        await colony.flush()
        assert (await colony.ledger.scan("/gate", INCIDENTS))[0].acked
        await colony.tell("/gate", flag("redis", phone.clock()))
        assert len(await phone.heard(colony)) == 6
        await phone.clock.advance(colony, 2 * HOUR + 1)
        assert "redis keeps dying" in (await phone.heard(colony))[6]


async def test_only_an_owners_rating_reaches_the_agent(phone: Phone) -> None:
    async with phone.bridge() as colony:
        phone.post(GROUP, "/bad@HomeBot", STRANGER)
        phone.post(OWNER, "/bad", forward_origin={"type": "user"})
        phone.post(OWNER, "/good")
        *refused, rated = await phone.heard(colony)
    assert (["Only my owners" in x for x in refused], rated) == ([True, True], f"telegram:{OWNER} True")


async def test_nothing_unprompted_gets_past_the_gate(phone: Phone) -> None:
    async with phone.bridge() as colony:
        await colony.tell("/telegram", Answer("psst"))
        await colony.tell("/telegram", Alert(1, 0, "critical", "psst", ""))
        assert await phone.heard(colony) == []
        await colony.flush()
        assert len(await colony.ledger.dead_letters()) == 2


async def test_updates_that_are_renumbered_after_an_idle_time_are_received(phone: Phone) -> None:
    phone.post(OWNER, "one")
    async with phone.bridge() as colony:
        await phone.heard(colony)
        await until(lambda: phone.offsets[-1] is None)
        phone.next_id = 3
        phone.post(OWNER, "two")
        assert await phone.heard(colony) == ["one", "two"]


# The colony may close in mid-request, and httpx then leaves a generator of its own open.
@pytest.mark.filterwarnings("ignore:Async generator 'http:ResourceWarning")
async def test_a_wrong_token_is_flagged_and_written_nowhere(
    phone: Phone, monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture
) -> None:
    monkeypatch.setenv("TEST_TOKEN", "1:wrong-secret")
    monkeypatch.setattr(cell, "backoff", lambda *_: 0)
    async with phone.bridge() as colony:
        with anyio.fail_after(20):
            while not (flags := await received(colony, "Flag")):  # noqa: ASYNC110
                await anyio.sleep(0.01)
    assert "status 401: Unauthorized; check the token" in flags[0]["summary"]
    assert b"wrong-secret" not in phone.db.read_bytes() + caplog.text.encode()


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"token": "secret"}, "BotFather"),
        ({"chats": [1]}, "needs a token"),
        ({"token": TOKEN, "alerts_to": [1]}, "not in chats"),
    ],
)
def test_bad_params_are_named(params: dict[str, Any], cause: str) -> None:
    with pytest.raises(ValueError, match=cause):
        Telegram(**params)
