import json
import math
import random
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import anyio
import pytest
from msgspec.structs import replace

from colony import Cell, Context, Message, MutationRejected, handler, open_colony, open_ledger
from colony.colony import admin_of
from colony.errors import ColonyError
from colony.ledger.search import hops, scan
from colony.ledger.search.scan import Criteria
from colony.ledger.views import DeadLetterFilter
from colony.testing import simulate
from tests.specimens import Add, Counter, Echo, Note, Sink, edges

WORDS = "Straße", "ÆRØ", "привет", "Οδός", "plain", "say hi", "100%_", "東京", "ß", "line\nbreak"
NUMBERS = 0, 7, 65, 97, 200, -3, 4711, 70_000, 1 << 40, 19.99, 7.0


class Parcel(Message):
    owner: str = "ann"
    content: Any = None
    left: int = 0


class Crate(Parcel):
    pass


class Depot(Cell):
    """Passes a parcel on, and leaves its content out of some hops."""

    emits = (Parcel, Crate)

    @handler
    async def take(self, parcel: Parcel, ctx: Context[None]) -> None:
        await self.pass_on(parcel, ctx)

    @handler
    async def take_crate(self, crate: Crate, ctx: Context[None]) -> None:
        await self.pass_on(crate, ctx)

    async def pass_on(self, parcel, ctx):
        await anyio.sleep(parcel.left % 3)
        if parcel.left:
            content = parcel.content if parcel.left % 4 else None
            ctx.emit((Crate if parcel.left % 2 else Parcel)(parcel.owner, content, parcel.left - 1))


class Locker(Depot):
    keyed_by = "owner"


class Broken(Cell):
    @handler
    async def take(self, note: Note, ctx: Context[None]) -> None:
        raise ValueError("the Ångström gauge is stuck")


async def depots(colony):
    """Two hives. The last cell has no edge out, so what is left there becomes a dead letter."""
    for path, cell in ("/a/in", Depot), ("/a/locker", Locker), ("/a/in2", Depot), ("/ab/out", Depot):
        await colony.spawn(path, cell())
    pairs = ("a/in", "a/locker"), ("a/in", "a/in2"), ("a/locker", "ab/out")
    await colony.apply({"diff": {"add_edges": edges(*pairs)}})


async def settle(colony):
    await colony.wait_idle()
    await colony.flush()


async def send_random(colony, dice):
    content = dice.choice([*WORDS, *NUMBERS, True, None, f"{'x' * 1500} {dice.choice(WORDS)}"])
    content = dice.choice([content, [content], {dice.choice(WORDS): content}])
    context = dice.choice([None, {"tenant": dice.choice([*WORDS, *NUMBERS])}])
    parcel = Parcel(dice.choice(["ann", "anna", "bö"]), content, dice.randrange(7))
    return await colony.tell("/a/in", parcel, context=context)


def leaves(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    return [x for each in value for x in leaves(each)] if isinstance(value, list) else [value]


def naively_matches(wanted, envelope, at, body, *causes):
    def has_text(leaf):
        if isinstance(leaf, str):
            return wanted.text.casefold() in leaf.casefold()
        return wanted.text in (json.dumps(leaf), json.dumps(leaf).removesuffix(".0"))

    path, route = envelope.target or envelope.sender, envelope.hop["route"]
    return (
        f"{path}/".startswith(f"{wanted.cell}/")
        and wanted.type.lower() in ("", route.lower())
        and wanted.key in ("", envelope.key)
        and wanted.since <= at < wanted.until
        and (
            wanted.text == str(envelope.id)
            or any(map(has_text, leaves([body, dict(envelope.context), route, *causes])))
        )
    )


def random_criteria(dice, times):
    word = dice.choice(WORDS)
    part = word[dice.randrange(len(word)) :]
    texts = word.upper(), word.lower(), part, str(dice.choice(NUMBERS)), "true", "null", "absent", "a", "edge"
    since, until = sorted(dice.sample(times, 2))
    fields = {
        "cell": dice.choice(["/a", "/a/in", "/ab", "/a/locker"]),
        "type": dice.choice(["Crate", "parcel"]),
        "key": dice.choice(["ann", "bö"]),
        "since": since,
        "until": until,
    }
    chosen = {name: value for name, value in fields.items() if dice.random() < 0.25}
    text = dice.choice(texts).removesuffix(".0") if dice.random() < 0.8 else ""
    return Criteria(**chosen, text=text, limit=dice.choice([1, 3, 50]))


async def all_pages(find, wanted, seconds=math.inf, between=None):
    pages = [await find(wanted, seconds)]
    while pages[-1].cursor:
        assert len(pages) < 2000
        if between:
            await between()
        pages.append(await find(replace(wanted, after=pages[-1].cursor), seconds))
    assert all(len(x.items) <= wanted.limit for x in pages)
    return pages


def items_of(pages):
    return [x for page in pages for x in page.items]


@pytest.mark.parametrize("seed", range(4))
async def test_the_pages_of_a_search_hold_what_a_naive_filter_finds(seed, monkeypatch, autojump_clock):
    monkeypatch.setattr(scan, "_BYTES_PER_PIECE", 2000 if seed % 2 else 1 << 20)
    monkeypatch.setattr(hops, "_MESSAGES_BETWEEN_CHECKS", 7)
    dice = random.Random(seed)
    async with simulate() as colony:
        await depots(colony)
        ledger, traces = colony.ledger, []
        for _ in range(60):
            traces.append(await send_random(colony, dice))
            if dice.random() < 0.3:
                await anyio.sleep(dice.random())
        await settle(colony)
        every_hop = [x for trace in traces for x in await ledger.trace(trace)]
        every_hop.sort(key=lambda x: -x.envelope.id)
        every_dead = (await ledger.dead_letters())[::-1]
        hits = 0
        for _ in range(30):
            wanted = random_criteria(dice, [x.at for x in every_hop])
            newest = {}
            for x in every_hop:
                if naively_matches(wanted, x.envelope, x.at, x.body):
                    newest.setdefault(x.envelope.trace, x)
            found = items_of(await all_pages(ledger.search.traces, wanted))
            assert [(x.envelope, x.body) for x in found] == [(x.envelope, x.body) for x in newest.values()], (
                wanted
            )
            assert all(x.fate in ("unknown", newest[x.envelope.trace].outcome) for x in found)

            hurried = await all_pages(ledger.search.traces, wanted, seconds=0)
            once = list(dict.fromkeys(x.envelope.trace for x in items_of(hurried)))
            assert once == list(newest), wanted
            assert len(once) == len(items_of(hurried)) or any(x.may_repeat for x in hurried)

            dead = [
                x for x in every_dead if naively_matches(wanted, x.envelope, x.at, x.body, x.code, x.detail)
            ]
            for seconds in 0, math.inf:
                assert items_of(await all_pages(ledger.search.dead_letters, wanted, seconds)) == dead, wanted
            hits += bool(newest) + bool(dead)
        assert hits > 15


async def test_paging_neither_skips_nor_repeats_while_the_colony_runs(autojump_clock):
    async with simulate() as colony:
        await depots(colony)

        async def more():
            await colony.tell("/a/in", Parcel(left=6))
            await settle(colony)

        traces = [await colony.tell("/a/in", Parcel(left=6)) for _ in range(9)]
        await settle(colony)
        found = items_of(await all_pages(colony.ledger.search.traces, Criteria(limit=2), between=more))
        assert sorted(x.envelope.trace for x in found) == traces
        dead = await colony.ledger.dead_letters()
        pages = await all_pages(colony.ledger.search.dead_letters, Criteria(limit=4), between=more)
        assert items_of(pages) == dead[::-1] and len(pages) > 2


@pytest.mark.parametrize(
    ("content", "found_by", "not_by"),
    [
        (65, ["65"], ["Z", "6"]),
        ([122, 122, 122], ["122"], ["zzz"]),
        (b"raw bytes", [], ["raw"]),
        ((1.5, 2), ["1.5", "1.50"], ["tuple"]),
        ({"order": 4711}, ['"order": 4711', '"order":4711', "ORDER", "4711"], ['"order": 4712', "471"]),
        ('a "b"\nc', ['a "b"', r"\"b\"\nc"], ["a b"]),
        (datetime(2031, 5, 6, 7, 8, tzinfo=UTC), ["2031-05-06", "07:08"], ["2031-05-07"]),
        ("Grüße aus İzmir", ["GRÜSSE", "grüße", "İzmir"], ["gruesse"]),
        ("ΟΔΟΣ", ["οδος"], ["\ud800"]),
    ],
)
async def test_text_search_matches_displayed_values_and_never_their_encoding(
    content, found_by, not_by, autojump_clock
):
    async with simulate() as colony:
        await colony.spawn("/in", Depot())
        await colony.tell("/in", Parcel(content=content))
        await settle(colony)
        texts = [*found_by, *not_by]
        assert [x for x in texts if (await colony.ledger.search.traces(Criteria(text=x))).items] == found_by


async def test_a_hop_is_found_by_its_id_and_shows_its_outcome(autojump_clock):
    async with simulate() as colony:

        async def fate(number):
            await colony.flush()
            [hop] = (await colony.ledger.search.traces(Criteria(text=f"#{number}"))).items
            assert hop.envelope.id == number
            return hop.fate, hop.code

        await colony.spawn("/echo", Echo(delay=5))
        first = await colony.tell("/echo", Note("x"))
        assert await fate(first) == ("waiting", None)
        await settle(colony)
        assert (await fate(first), await fate(first + 1)) == (("handled", None), ("dead", "no_route"))
        await colony.drop(first + 1)
        assert await fate(first + 1) == ("dropped", None)


async def test_a_dead_letter_is_found_by_its_code_and_its_cause(autojump_clock):
    async with simulate() as colony:
        await colony.spawn("/broken", Broken())
        await colony.spawn("/echo", Echo())
        for path in "/broken", "/echo":
            await colony.tell(path, Note("x"))
        await anyio.sleep(3600)
        await settle(colony)
        search = colony.ledger.search
        for fields in {"type": "Handler_Failed"}, {"text": "handler_fail"}, {"text": "åNGSTRÖM"}:
            assert [x.code for x in (await search.dead_letters(Criteria(**fields))).items] == [
                "handler_failed"
            ]

        by_type = await search.dead_letter_set(Criteria(type="note"))
        assert (by_type.only, by_type.count) == (DeadLetterFilter(type="Note"), 2)
        by_code = await search.dead_letter_set(Criteria(cell="/echo", type="no_route"))
        assert (by_code.only, by_code.count) == (DeadLetterFilter(cell="/echo", code="no_route"), 1)
        for fields in {"text": "x"}, {"key": "k"}, {"since": 0.0}, {"until": 1e12}:
            assert await search.dead_letter_set(Criteria(**fields)) is None


async def test_a_page_of_large_dead_letters_ends_early_and_the_next_has_the_rest(autojump_clock):
    async with simulate() as colony:
        await colony.spawn("/echo", Echo())
        for number in range(3):
            await colony.tell("/echo", Note(f"{'x' * 600_000} parcel {number}"))
        await settle(colony)
        pages = await all_pages(colony.ledger.search.dead_letters, Criteria(text="PARCEL"))
        assert [[x.body["text"][-1] for x in page.items] for page in pages] == [["2", "1"], ["0"]]


async def test_a_mutation_is_found_by_cell_outcome_text_and_time(autojump_clock):
    async with simulate() as colony:
        await colony.spawn("/shop/till", Counter())
        await anyio.sleep(10)
        await colony.spawn("/shopper", Echo(tag="Größe"))
        await anyio.sleep(10)
        with suppress(MutationRejected):
            await colony.apply(json.dumps({"diff": {"add_edges": edges(("shop/till", "Ærø"))}}).encode())
        await colony.flush()
        till, shopper, refused = await colony.ledger.mutations()
        for fields, expected in [
            ({}, [refused, shopper, till]),
            ({"cell": "/shop"}, [refused, till]),
            ({"type": "committed"}, [shopper, till]),
            ({"type": refused.error_code}, [refused]),
            ({"text": "GRÖSSE"}, [shopper]),
            ({"text": "ærø"}, [refused]),
            ({"text": till.digest[:12]}, [till]),
            ({"since": shopper.at, "until": refused.at}, [shopper]),
        ]:
            pages = await all_pages(colony.ledger.search.mutations, Criteria(**fields, limit=1))
            assert items_of(pages) == expected, fields


@pytest.mark.parametrize("cursor", ["x", "1-2", "-1", "9" * 30, "1-2-3-4-5"])
async def test_a_cursor_that_no_page_gave_is_refused(cursor):
    async with simulate() as colony:
        search = colony.ledger.search
        for find in search.traces, search.dead_letters, search.mutations:
            with pytest.raises(ColonyError, match="names no page"):
                await find(Criteria(after=cursor))


async def test_the_latest_traces_read_only_the_end_of_an_endless_one(autojump_clock):
    async with simulate() as colony:
        await colony.spawn("/n", Counter())
        await colony.tell("/n", Add())
        await colony.spawn("/echo", Echo(delay=1))
        await colony.apply({"diff": {"add_edges": edges(("echo", "echo"))}})
        endless = await colony.tell("/echo", Note())
        await anyio.sleep(300)
        assert [x.envelope.trace for x in (await colony.ledger.search.latest_traces(5)).items] == [endless]
        assert len(items_of(await all_pages(colony.ledger.search.traces, Criteria()))) == 2


async def test_a_search_has_a_connection_of_its_own_and_works_from_another_process_too(tmp_path, monkeypatch):
    async with open_colony(tmp_path / "c.db") as colony:
        await colony.spawn("/sink", Sink())
        trace = await colony.tell("/sink", Note("needle"))
        await settle(colony)
        with monkeypatch.context() as patch:
            patch.setattr(admin_of(colony).ledger._database, "_reader", None)
            assert len((await colony.ledger.search.traces(Criteria(text="needle"))).items) == 1
    async with open_ledger(tmp_path / "c.db") as ledger:
        assert [x.envelope.id for x in (await ledger.search.traces(Criteria(text="needle"))).items] == [trace]


async def test_an_sqlite_that_cuts_joined_blobs_at_a_zero_finds_the_same(monkeypatch, autojump_clock):
    async with simulate() as colony:
        await colony.spawn("/sink", Sink())
        trace = await colony.tell("/sink", Note("a\0needle"))
        await settle(colony)
        database = colony.ledger._database
        read = database.read_bulk

        async def read_as_of_old(sql, *values):
            rows = await read(sql, *values)
            cuts = sql.startswith("SELECT CAST(group_concat")
            return [((x or b"").partition(b"\0")[0], *rest) for x, *rest in rows] if cuts else rows

        monkeypatch.setattr(database, "read_bulk", read_as_of_old)
        assert [
            x.envelope.id for x in (await colony.ledger.search.traces(Criteria(text="needle"))).items
        ] == [trace]
