"""The details of the watch's panels, view and finder, tested without a browser."""

import json
import sys
from contextlib import asynccontextmanager

import anyio
import msgspec
import pytest
from msgspec.structs import replace

from cells.agent.telegram import outbox as telegram
from cells.alerts import outbox
from cells.alerts.gate.cell import Ack, Ignore, Mute
from cells.alerts.messages import Check, Readings, Recovered, SourceReading
from cells.alerts.outbox import AttemptResult
from cells.alerts.sinks import push
from cells.watch import delivery_status, gate_records
from cells.watch.gate_commands import Acknowledge, IgnoreAlerts, MuteAlerts, SayItMattered
from cells.watch.page import extension
from cells.watch.page.finder import finder
from cells.watch.page.incident import view
from colony import ColonyError
from colony.page import NotFound, Search
from colony.server.actions import as_request
from colony.tables import decode_row, encode_row
from colony.testing import simulate
from tests.cells.watch.rig import NO_SENSES, flag, incidents, now, root
from tests.page.browser import run_command
from tests.page.watch_rig import critical, cut, one_off, record_of, status_of, tell_gate
from tests.server.rig import on_asyncio, served

SENT, REFUSED, LATER = (
    AttemptResult("sent"),
    AttemptResult("refused", "status 403"),
    AttemptResult("retry", "status 503"),
)
NOTHING = "Nothing needs you."
CONSOLE = {"console": {"enabled": True}}


@pytest.fixture
def services(monkeypatch):
    """How each URL answers."""
    answers = {}

    async def run_apprise(job):
        return answers[job.url] if job.title else SENT

    monkeypatch.setattr(push, "run_apprise", run_apprise)
    return answers


@asynccontextmanager
async def watch(*urls, **params):
    async with simulate(root=root(push={"urls": list(urls)}, **params)) as colony:
        await colony.wait_idle()
        yield colony


def down(name="web"):
    return flag(name, "critical", lasting=True)


async def status_after(colony, *messages, seconds=30, **more):
    await tell_gate(colony, *messages)
    await anyio.sleep(seconds)
    return await status_of(colony, now(), **more)


async def page_of(colony, number, **more):
    address = msgspec.convert({"incident": number, **more}, view.query)
    return await view.read(await record_of(colony, now()), address)


@pytest.mark.parametrize(
    ("answers", "said", "undelivered"),
    [
        ([SENT], "; delivered;", False),
        ([LATER], "not delivered; to json", True),
        ([SENT, REFUSED], "partly delivered; to json", True),
        ([], "not delivered; alerts go nowhere", False),
    ],
)
async def test_an_incident_shows_the_delivery_state_of_its_push(
    answers, said, undelivered, services, autojump_clock
):
    services.update({f"json://{n}": x for n, x in enumerate(answers)})
    async with watch(*services) as colony:
        needs, _ = await status_after(colony, down())
    assert (said in needs, "NOT DELIVERED" in needs, "CUT OFF" in needs) == (True, undelivered, not answers)


async def test_an_alert_that_only_the_console_got_is_not_called_delivered(autojump_clock):
    async with watch(**CONSOLE) as colony:
        needs, _ = await status_after(colony, down())
    assert "not pushed; the gate's alerts go only to /watch/console" in needs and "CUT OFF" not in needs


async def test_an_alert_made_while_the_edge_was_cut_stays_undelivered(services, autojump_clock):
    services["json://a"] = SENT
    async with watch(*services, **CONSOLE) as colony:
        await cut(colony, "/watch/gate", "/watch/push")
        assert "CUT OFF  no edge leads from /watch/gate to /watch/push" in (await status_after(colony))[0]
        assert "not delivered; no edge leads" in (await status_after(colony, down()))[0]
        await colony.apply({"diff": {"add_edges": [{"from": "watch/gate", "to": "watch/push"}]}})
        needs, _ = await status_after(colony)
    assert "not delivered; it has not reached the outbox" in needs and "CUT OFF" not in needs


async def test_a_push_that_the_outbox_has_forgotten_is_unknown(services, autojump_clock, monkeypatch):
    services["json://a"] = SENT
    for module in outbox, delivery_status:
        monkeypatch.setattr(module, "MAX_FINISHED", 2)
    async with watch(*services) as colony:
        for name in "abc":
            needs, _ = await status_after(colony, down(name))
    assert ["delivery unknown" in x for x in needs.splitlines()[2:]] == [False, False, True]


async def test_a_refused_push_needs_the_operator_until_another_gets_through(services, autojump_clock):
    services["json://a"] = REFUSED
    async with watch(*services) as colony:
        assert "NOT DELIVERED" in (await status_after(colony, down("web")))[0]
        services["json://a"] = SENT
        needs, rest = await status_after(colony, down("db"))
        assert "NOT DELIVERED" not in needs and "a later push got through" in rest
        assert ["not delivered" in x for x in needs.splitlines()[2:]] == [False, True]
        assert "[CRITICAL 1] web is critical" in (await status_after(colony, everything=True))[1]
        # The reminder has arrived.
        assert "not delivered" not in (await status_after(colony, seconds=5 * 3600))[0]


async def test_a_push_that_still_waits_is_not_cleared_by_an_acknowledgement(services, autojump_clock):
    services["json://a"] = LATER
    async with watch(*services) as colony:
        assert "1 waiting to be tried again" in (await status_after(colony, down(), Ack(1)))[0]
        services["json://a"] = SENT
        assert (await status_after(colony, seconds=120))[0] == NOTHING


async def test_a_refused_digest_opens_and_does_not_undo_the_alert_that_arrived(services, autojump_clock):
    services["json://a"] = SENT
    async with watch(*services, gate={"digest_at": "01:00"}) as colony:
        await status_after(colony, flag("web", "critical"), one_off(1, now()))
        services["json://a"] = REFUSED
        needs, rest = await status_after(colony, seconds=86400)
        assert "; delivered;" in needs and "NOT DELIVERED" in needs and "not delivered; to json" in rest
        page = await page_of(colony, 3)
        assert [x.link for x in page.sections[1].parts[0].entries] == [{"incident": 1}, {"incident": 2}]
        assert page.buttons[0].command == Acknowledge(3) and "all 2 incidents" in page.buttons[0].confirm
        assert (await status_after(colony, Ack(3)))[0] == NOTHING
        with pytest.raises(NotFound, match="keeps its last 2,000"):
            await page_of(colony, 4)


def test_the_outbox_of_a_chat_is_read_as_pushes():
    item = telegram.TelegramItem(telegram.Address(5), "head\nrest", "critical", ["k"], 9.0, status="refused")
    read = decode_row(gate_records._CHAT_OUTBOX, encode_row(telegram.OUTBOX, item)[1]).as_push(9.0)
    assert gate_records._CHAT_OUTBOX.name == telegram.OUTBOX.name
    assert (read.target, read.status, read.alert.teaser, read.alert.keys) == (
        item.queue(),
        "refused",
        "head",
        ["k"],
    )


async def test_a_trail_stored_by_the_first_release_does_not_say_sent(autojump_clock):
    async with watch() as colony:
        await tell_gate(colony, down())
        [incident] = await incidents(colony)
    old = replace(
        incident, trail=[(at, x.replace("handed to the sinks", "sent")) for at, x in incident.trail]
    )
    assert old.trail[-1][1] == "sent as critical" and old.steps() == incident.trail


async def test_a_muted_warning_stops_needing_the_operator_and_a_muted_critical_does_not(autojump_clock):
    async with watch(**CONSOLE) as colony:
        needs, rest = await status_after(colony, Mute("syslog", 60), Mute("log", 600), down(), flag("db"))
        assert "web is critical" in needs and "Muted; until" in needs and "not sent yet; it is muted" in needs
        assert "db is warning" in rest
        needs, rest = await status_after(colony, Ignore("web"), seconds=600)
    assert "db is warning" in needs and "Muted;" not in needs and "web is" not in needs
    assert "Ignored  web" in rest and "syslog" not in rest


async def test_open_warnings_that_are_left_out_are_counted_next_to_the_listed_ones(autojump_clock):
    async with watch(**CONSOLE) as colony:
        needs, _ = await status_after(colony, down(), *(flag(f"w{n}") for n in range(25)), one_off(1, now()))
        everything, _ = await status_after(colony, everything=True)
    assert "web is critical" in needs.splitlines()[2] and "Left out: 5 open as warnings, 1 lesser" in needs
    assert everything.count("is warning") == 25


async def test_an_incident_links_to_the_one_before_it(autojump_clock):
    async with watch(**CONSOLE) as colony:
        await status_after(colony, down(), Recovered("box/web", now(), "web is up"), seconds=7200)
        await status_after(colony, down())
        first, second = [dict((await page_of(colony, n)).sections[-1].parts[0].rows) for n in (1, 2)]
    assert (first["After it"].query, second["Before it"].query) == ({"incident": 2}, {"incident": 1})


async def test_a_source_is_not_ok_when_it_fails_is_overdue_or_the_colony_is_stopped(autojump_clock):
    failing = SourceReading("db", checks=[Check("http", "db", True, "status 503", patience=2)])
    async with watch(**CONSOLE) as colony:
        await colony.tell(
            "/watch/sentinel", Readings([SourceReading("web"), failing, SourceReading("x.log", "it is gone")])
        )
        needs, rest = await status_after(colony)
        assert (
            "FAILING  db" in needs
            and "BLIND: x.log" in needs
            and "BLIND  x.log" in rest
            and "ok     web" in rest
        )
        stopped, rest = await status_after(colony, health=None)
        assert "NOT LOOKING  db, web, x.log  (the colony is not running" in stopped and "ok" not in rest
        assert "has stopped reporting" in (await status_after(colony, seconds=200))[0]
        await cut(colony, "/watch/sentinel", "/watch/gate")
        assert "no edge leads from /watch/sentinel to a gate" in (await status_after(colony))[0]


async def test_a_source_that_is_set_up_and_has_never_reported_is_not_looking(autojump_clock):
    async with watch(**CONSOLE) as colony:
        assert (await status_after(colony))[0] == NOTHING
        record = await record_of(colony, now())
        nodes = [
            replace(x, params={"tcp": ["db:1"]}) if x.type == "endpoints" else x for x in record.graph.nodes
        ]
        listing = await extension.panels[2].read(replace(record, graph=replace(record.graph, nodes=nodes)))
    [entry] = listing.entries
    assert (entry.badge.text, entry.title, entry.needs_operator) == ("NOT LOOKING", "/watch/endpoints", True)


async def test_incidents_are_found_by_each_field_and_paged_without_gaps(autojump_clock):
    async with watch(**CONSOLE) as colony:
        await status_after(colony, down(), flag("db"), Ack(2), seconds=100)
        later = now()
        await status_after(colony, *(one_off(n, later) for n in range(1, 6)))
        record = await record_of(colony, now())

        async def found(**fields):
            numbers, cursor = [], ""
            while cursor is not None:
                listing = await finder.find(record, Search(after=cursor, limit=2, **fields))
                numbers, cursor = numbers + [x.link["incident"] for x in listing.entries], listing.cursor
            return numbers

        assert await found() == await found(cell="/watch") == [7, 6, 5, 4, 3, 2, 1]
        assert await found(cell="WEB.service") == await found(type="critical") == [1]
        assert await found(type="acknowledged") == await found(key="box/db") == await found(text="#2") == [2]
        assert (
            await found(text="LINE ITSELF") == await found(until=later) == await found(type="open") == [2, 1]
        )
        assert await found(since=later, cell="job[12]") == [4, 3]
        for search, why in (
            (Search(type="critcal"), "did you mean 'critical'"),
            (Search(after="x"), "search again"),
        ):
            with pytest.raises(ColonyError, match=why):
                await finder.find(record, search)


@on_asyncio
async def test_with_two_gates_a_button_and_its_command_line_reach_the_gate_that_they_name(tmp_path):
    db, one = tmp_path / "colony.db", {"template": "watch", "params": {**NO_SENSES, **CONSOLE}}
    async with served(db, root={"cells": {"a": one, "b": one}}) as (colony, client):
        for name in "ab":
            await tell_gate(colony, critical(f"{name}-web"), gate=f"/{name}/gate")
        html = (await client.get("/")).text
        assert "a-web is down" in html and "colony ack 1 --gate=/b/gate" in html
        assert "Several gates have this number" in (await client.get("/?incident=1")).text
        assert "a-web" not in (await client.get("/?incident=1&gate=/b/gate")).text
        assert "name one with --gate" in (await client.post("/act", content=as_request(Acknowledge(1)))).text
        assert (
            "there is no gate at"
            in (await client.post("/act", content=as_request(Acknowledge(1, gate="/c")))).text
        )

        commands = SayItMattered(1), Acknowledge(1), MuteAlerts("-x y", "1h"), IgnoreAlerts("--z")
        for command in commands:
            pressed = await client.post("/act", content=as_request(replace(command, gate="/a/gate")))
            typed = await anyio.run_process(
                [sys.executable, "-m", "colony.cli", *replace(command, gate="/b/gate").words()], cwd=tmp_path
            )
            assert typed.stdout.decode() == f"{pressed.json()['message']}\n"
        status = json.loads(await run_command(db, "status", "--json"))
    assert [(x["gate"], x["delivery"]["state"]) for x in status["acknowledged"]] == [
        ("/a/gate", "not pushed"),
        ("/b/gate", "not pushed"),
    ]
    assert (status["incidents"], [*status["mutes"]], len(status["ignored"])) == ([], ["-x y"], 2)


async def test_the_sources_of_a_removed_cell_need_the_operator_for_a_day(
    tmp_path, autojump_clock, monkeypatch
):
    async def without_a_thread(function, *arguments):
        return function(*arguments)

    # The clock would jump to the read's timeout while a thread reads.
    monkeypatch.setattr("cells.watch.sources.logfile.in_thread", without_a_thread)
    (tmp_path / "app.log").touch()
    async with watch(logs={"paths": [str(tmp_path / "app.log")]}, **CONSOLE) as colony:
        assert (await status_after(colony))[0] == NOTHING
        await colony.apply({"diff": {"remove_nodes": [{"match": {"name": "watch/logs"}}]}})
        assert "/watch/logs was removed" in (await status_after(colony))[0]
        needs, rest = await status_of(colony, now() + 2 * 86400)
    assert needs == NOTHING and "/watch/logs was removed" in rest


async def test_muted_warnings_do_not_crowd_out_one_that_is_not(autojump_clock):
    async with watch(**CONSOLE) as colony:
        await status_after(colony, Mute("noisy*", 3600), flag("disk"))
        needs, rest = await status_after(colony, *(flag(f"noisy{n}") for n in range(25)))
    assert "disk is warning" in needs and "noisy" not in needs and "15 muted warnings" in rest
