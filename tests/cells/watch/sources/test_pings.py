import socket
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import anyio
import httpx
import pytest

from cells.alerts.messages import Readings
from cells.selftests.clock import Clock
from cells.watch.sources.ping_jobs import PingHistory, PingJob, judge
from cells.watch.sources.pings import Pings
from colony import Cell, handler, open_colony
from tests.cells.watch.rig import until

HOUR = 3600
KEY = "0123456789abcdef"
heard = {}


class Ear(Cell):
    @handler
    async def hear(self, look: Readings) -> None:
        heard.update({each.source: each for each in look.readings})


@pytest.fixture
def address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


@asynccontextmanager
async def listening(address, db=None, clock=None):
    pings = {"type": "pings", "params": {"listen": address, "jobs": {"backup": "1d"}, "key": KEY}}
    root = {"cells": {"pings": pings, "ear": {"type": "Ear"}}, "edges": [{"from": "pings", "to": "ear"}]}
    async with (
        open_colony(db, root=root, cells=[Ear], clock=clock or Clock(1.8e9)) as colony,
        httpx.AsyncClient(base_url=f"http://{address}", trust_env=False) as client,
    ):

        async def is_open():
            try:
                return (await client.get("/")).is_client_error
            except httpx.ConnectError:
                return False

        await until(is_open)
        yield colony, client
        assert await colony.ledger.dead_letters() == []


async def state(colony):
    await colony.wait_idle()
    [check] = heard["ping:backup"].checks
    return check.failing, check.summary.removeprefix("the job backup ")


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_deadline_survives_restarts(address, tmp_path, backend):
    clock, db = Clock(1.8e9), tmp_path / "colony.db"

    async def after(hours, ping=None):
        clock.now += hours * HOUR
        async with listening(address, db, clock) as (colony, client):
            if ping:
                assert (await client.get(ping)).text == "OK\n"
            return await state(colony)

    assert [
        anyio.run(after, *step, backend=backend)
        for step in [(0,), (27,), (0, f"/{KEY}/backup"), (24.5,), (2.5,)]
    ] == [
        (False, "has not pinged yet"),
        (True, "is 3 hours late: it has not pinged yet"),
        (False, "last pinged 0 seconds ago"),
        (False, "last pinged 24 hours ago"),
        (True, "is 3 hours late: it last pinged 27 hours ago"),
    ]


async def test_a_failure_is_reported_at_once_with_its_last_line_until_a_run_succeeds(address):
    async with listening(address) as (colony, client):
        await client.post(f"/{KEY}/backup/2", content=b"x\n" * 2_000_000 + b"mysqldump -phunter2 no space\n")
        failing, said = await state(colony)
        assert failing and "status 2" in said and said.endswith(": mysqldump -p[redacted] no space")
        await client.head(f"/{KEY}/backup/start")
        assert await state(colony) == (True, said)
        await client.get(f"/{KEY}/backup/0")
        assert not (await state(colony))[0]
        await client.get(f"/{KEY}/backup/fail")
        assert (await state(colony))[0]


async def test_an_invalid_ping_is_refused_and_not_recorded(address):
    async with listening(address) as (colony, client):
        paths = "/backup", f"/{KEY[::-1]}/backup", f"/{KEY}/bakup", f"/{KEY}/backup/done"
        assert [(await client.get(path)).status_code for path in paths] == [403, 403, 404, 404]
        assert (await client.delete(f"/{KEY}/backup")).status_code == 405
        assert (
            await client.get(f"/{KEY}/backup", headers={"Sec-Fetch-Site": "cross-site"})
        ).status_code == 403
        for text in b"hello\r\n\r\n", f"POST /{KEY}/backup HTTP/1.0\r\nContent-Length: 9\r\n\r\n".encode():
            async with await anyio.connect_tcp("127.0.0.1", client.base_url.port) as stream:
                await stream.send(text)
        assert await state(colony) == (False, "has not pinged yet")
        assert (await client.get(f"/{KEY}/backup")).status_code == 200


async def test_a_port_that_is_taken_is_blind(server):
    async def blind():
        return "pings" in heard and heard["pings"].blind

    server.answers = [(404, "")]
    async with listening(server.address):
        assert await until(blind) == f"cannot listen on {server.address}: Address already in use"


def test_a_job_on_weekdays_is_not_late_at_the_weekend():
    job, friday = PingJob(cron="0 2 * * mon-fri", timezone="UTC"), datetime(2026, 1, 2, 2, 10, tzinfo=UTC)
    history = PingHistory(friday.timestamp(), True)
    assert [judge("j", job, history, history.last + x * HOUR).failing for x in (72.5, 73)] == [False, True]


def test_a_run_that_never_ends_fails_however_often_it_starts():
    job, history = PingJob("1d", timeout="2h", severity="critical"), PingHistory(0)
    for now in 10, 2 * HOUR:
        history.note(None, "", now)
    early, late = (judge("j", job, history, hours * HOUR) for hours in (2, 3))
    assert (early.failing, late.failing, late.severity) == (False, True, "critical")
    assert "started 3 hours ago and has not ended" in late.summary


async def test_a_clock_that_is_set_back_does_not_delay_the_deadline(address, tmp_path):
    for now in 1.9e9, 1.8e9, 1.8e9 + 26 * HOUR:
        async with listening(address, tmp_path / "colony.db", Clock(now)) as (colony, _):
            failing, _ = await state(colony)
    assert failing


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Pings(jobs={"a": "1d"}), "set key"),
        (lambda: Pings(key="short"), "16 to 200"),
        (lambda: Pings(jobs={"my job": "1d"}), "cannot be in a URL"),
        (lambda: Pings(jobs={"a": "daily"}), "daily"),
        (PingJob, "either every or cron"),
        (lambda: PingJob(cron="nightly"), "not a cron schedule"),
        (lambda: PingJob(cron="0 2 * * *", timezone="Mars"), "not a time zone"),
    ],
)
def test_bad_params_are_refused(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
