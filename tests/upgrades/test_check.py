"""`colony check --db`, and the page on upgrading."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from colony import LedgerError, open_colony
from colony.ledger import stored_values
from colony.testing import simulate
from colony.upgrades import check_db, findings
from tests.runtime.rig import on_both_backends
from tests.test_docs import ROOT, blocks, python
from tests.upgrades.versions import load, settled

APP = """
    class Bill(Message):
        who: str
        cents: float = 0.5

    class Yes(Message):
        who: str
        sure: float = 0.5

    class Quote(Message):
        amount: float = 0.5

    class Price(msgspec.Struct):
        total: float = 0.5

    class Line(msgspec.Struct):
        id: int = 1
        size: float = 0.5

    class Books(State):
        owed: float = 0.0
        lines: list[Line] = []

    class Order(msgspec.Struct):
        number: int
        weight: float = 0.5

    ORDERS = Table("orders", Order, key="number")

    def note(ctx):
        ctx.table(ORDERS).put(Order(7))

    class Bank(Cell):
        @handler
        async def quote(self, _: Quote) -> Price:
            return Price()

    class Client(Cell):
        fee: float = 0.5
        keyed_by = "who"
        awaits = (Yes,)

        @handler
        async def charge(self, bill: Bill, ctx: Context[Books]) -> None:
            if bill.cents < 0:
                raise ValueError
            if bill.cents > 9:
                await ctx.ask("bank", Bank.quote, Quote())
                await ctx.wait_for(Yes)
                await ctx.sleep(1e6)
            ctx.state.owed += bill.cents
            ctx.state.lines = [Line(), Line()]
            ctx.schedule(bill, after=1e6)
            note(ctx)
"""
ROOT_DOCUMENT = {"cells": {"c": {"type": "Client", "params": {"fee": 0.5}}, "bank": {"type": "Bank"}}}


async def fill(db, source=APP, keys=("ada", "bo", "cy")):
    app = load(source)
    async with simulate(db, root=ROOT_DOCUMENT, cells=app.cells) as colony:
        mail = [app.Bill("dee", -1.5), app.Bill("eve", 9.5), app.Yes("eve"), app.Yes("fay")]
        for message in *map(app.Bill, keys), *mail:
            await colony.tell("/c", message)
        await settled(colony)


def brief(found):
    return [(x.path, x.kind, x.name, x.field, x.key, x.count) for x in found]


async def test_unchanged_or_renamed_code_reads_everything_and_nothing_is_written(autojump_clock, db):
    await fill(db)
    before = db.read_bytes()
    for renames in {}, {"Client": "Customer", "Bill": "Invoice", "Yes": "Approval", "Quote": "Offer"}:
        report = await check_db(db, cells=load(APP, **renames).cells)
        assert (report.ok, report.unchecked, report.warnings) == (True, [], [])
        singles = dict.fromkeys(["mail", "kept_mail", "dead_letter", "ask", "wait"], 1)
        assert report.checked == {"params": 2, "state": 3, "row": 3, "timer": 3, **singles}
    assert db.read_bytes() == before


def of_bill(field):
    return [
        ("mail", "Bill", field, "eve", 1),
        ("timer", "Bill", field, "ada", 3),
        ("dead_letter", "Bill", field, "dee", 1),
    ]


def of_yes(field):
    return [("kept_mail", "Yes", field, "fay", 1), ("wait", "Yes", field, "eve", 1)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("owed: float = 0.0", "owed: int = 0", [("state", "Books", "owed", "ada", 3)]),
        ("size: float = 0.5", "size: int = 0", [("state", "Books", "lines[].size", "ada", 3)]),
        ("weight: float = 0.5", "colour: str", [("row", "orders", "colour", "ada", 3)]),
        ("fee: float", "charge_: float", [("params", "Client", "fee", "", 1)]),
        ('keyed_by = "who"', "", [("keyed_by", "Client", "who", "", 1)]),
        ("Client", "Customer", [("class", "Client", "", "", 1)]),
        ("cents: float = 0.5", "cents: int = 0", of_bill("cents")),
        ("Bill", "Invoice", of_bill("")),
        ("sure: float = 0.5", "sure: bool = True", of_yes("sure")),
        ("Yes", "Approval", of_yes("")),
        ("amount: float = 0.5", "amount: int = 0", [("ask", "Quote", "amount", "eve", 1)]),
        ("total: float = 0.5", "total: int = 0", [("ask", "Quote", "total", "eve", 1)]),
        ("Quote", "Offer", [("ask", "Quote", "", "eve", 1)]),
        ("lines: list[Line] = []", "migrations = (lambda x: x['no'],)", [("state", "Books", "", "ada", 3)]),
        (
            'key="number"',
            'key="number", migrations=(lambda x: {"number": 8},)',
            [("row", "orders", "number", "ada", 3)],
        ),
    ],
)
async def test_each_unreadable_value_is_named_and_counted(autojump_clock, db, old, new, expected):
    await fill(db)
    report = await check_db(db, cells=load(APP.replace(old, new)).cells)
    assert (report.ok, brief(report.unreadable)) == (False, [("/c", *x) for x in expected])


async def test_a_field_that_no_class_reads_is_a_warning(autojump_clock, db):
    await fill(db)
    report = await check_db(db, cells=load(APP.replace("size:", "length:").replace("weight:", "mass:")).cells)
    assert (report.ok, [(x.field, x.count) for x in report.warnings]) == (
        True,
        [("lines[].size", 3), ("weight", 3)],
    )


async def test_what_cannot_be_checked_is_listed(autojump_clock, db):
    source = APP.replace("ctx.table(ORDERS)", "ctx.table(Table('made ' + ctx.key, Order))")
    source = source.replace("await ctx.sleep(1e6)", "await ctx.step('now', ctx.now); await ctx.sleep(1e6)")
    await fill(db, source, keys=["ada"])
    report = await check_db(db, cells=load(source).cells)
    assert (report.ok, [(x.kind, x.name) for x in report.unchecked]) == (
        True,
        [("row", "made ada"), ("step", "ctx.step")],
    )


async def test_another_cells_table_of_the_same_name_is_not_used(autojump_clock, db):
    await fill(db)
    other = """
    OTHER = Table("orders", Yes, key="who")
    class Other(Cell):
        @handler
        async def see(self, yes: Yes, ctx: Context[None]) -> None:
            ctx.table(OTHER).put(yes)
    """
    report = await check_db(db, cells=load(APP + other).cells)
    assert (report.ok, report.unchecked, report.checked["row"]) == (True, [], 3)
    report = await check_db(
        db, cells=load((APP + other).replace("    note(ctx)", "    note(ctx); OTHER")).cells
    )
    assert (report.ok, [x.count for x in report.unchecked if "several" in x.why]) == (True, [3])


async def test_a_root_document_is_planned_against_the_stored_cells(autojump_clock, db):
    await fill(db)

    async def check(source, cell):
        cells = {"bank": {"type": "Bank"}} | ({"c": cell} if cell else {})
        return await check_db(db, cells=load(source).cells, root={"cells": cells})

    renamed_param = APP.replace("fee: float", "toll: float")
    assert (await check(renamed_param, {"type": "Client", "params": {"toll": 1}})).ok
    assert (await check(APP, {"type": "Client", "params": {"toll": 1}})).faults[0]["code"] == "invalid_params"
    [forgotten] = (await check(APP.replace("Client", "Customer"), {"type": "Customer"})).unreadable
    assert "give Customer renamed_from = ('Client',)" in forgotten.why
    removed = await check(APP, None)
    assert (removed.ok, "removes it" in removed.warnings[0].why) == (True, True)


async def test_pages_miss_nothing_and_findings_are_bounded(autojump_clock, db, monkeypatch):
    monkeypatch.setattr(stored_values, "_ROWS_PER_PAGE", 7)
    monkeypatch.setattr(stored_values, "_BYTES_PER_PAGE", 100)
    await fill(db, keys=map(str, range(50)))
    hook = "migrations = (lambda x: calls.append(0) or x[len(calls)],)"
    cells = load(APP.replace("lines: list[Line] = []", hook).replace("weight: float", "weight: str")).cells
    report = await check_db(db, cells=cells)
    assert [x.count for x in report.unreadable] == [1] * findings.MAX_CAUSES + [40, 50]
    assert report.checked["timer"] == 50
    monkeypatch.setattr(findings, "MAX_FINDINGS", 3)
    assert [x.count for x in (await check_db(db, cells=cells)).unreadable] == [1, 1, 1, 47, 50]


@on_both_backends
async def test_the_old_version_may_be_running(db):
    app = load(APP)
    async with open_colony(db) as colony:
        await (await colony.spawn("/c", app.Client())).ask(app.Client.charge, app.Bill("ada"))
        report = await check_db(db, cells=load(APP.replace("owed: float = 0.0", "owed: int = 0")).cells)
    assert brief(report.unreadable) == [("/c", "state", "Books", "owed", "ada", 1)]


@pytest.mark.parametrize("name", ["schema-1", "schema-1-busy", "schema-2"])
def test_a_file_of_an_older_schema_is_checked_and_left_alone(db, name):
    db.write_bytes(data := gzip.decompress((ROOT / f"tests/ledger/{name}.db.gz").read_bytes()))
    report = anyio.run(check_db, db)
    assert {x.kind for x in report.unreadable} <= {"class"}
    assert report.unreadable or report.checked["state"]
    assert db.read_bytes() == data


async def test_a_missing_file_is_an_error(db):
    with pytest.raises(LedgerError, match="does not exist"):
        await check_db(db)
    assert not db.exists()


def test_the_page_on_upgrading_runs_as_it_says(tmp_path):
    (first, second), (*printed, finding) = (blocks("docs/guides/upgrading.md", x) for x in ("python", "text"))
    shop = Path(tmp_path, "shop.py")

    def check(*flags):
        line = [
            sys.executable,
            "-B",
            "-m",
            "colony.cli",
            "check",
            "--db",
            "colony.db",
            "--import",
            "shop",
            *flags,
        ]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        return done.returncode, done.stdout

    shop.write_text(first)
    assert python(tmp_path, "-W", "error", "shop.py") == printed[0]
    shop.write_text(second.replace("    migrations = (to_cents,)\n", ""))
    assert check() == (1, finding)
    status, said = check("--json")
    assert (status, (found := json.loads(said))["valid"], found["unreadable"][0]["field"]) == (
        1,
        False,
        "owed",
    )
    shop.write_text(second)
    assert check() == (0, "This code reads 2 stored values of colony.db.\n")
    assert python(tmp_path, "-W", "error", "shop.py") == printed[1]
