"""The examples that need no server."""

import runpy
from functools import partial
from pathlib import Path

from colony.testing import run, simulate
from examples import invoice, quotes
from tests.cells.council.rig import scripted


def test_every_order_takes_the_cheapest_carrier_that_answers_in_time(capsys, monkeypatch):
    monkeypatch.setattr(quotes, "open_colony", simulate)
    run(quotes.main)
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(
        f"order {n} goes by road" for n in range(20)
    )


def test_the_council_holds_an_invoice_once_a_seat_has_looked_up_the_supplier(capsys, monkeypatch):
    def by_record(prompt):
        return "hold" if "4471" in prompt else "pay"

    said = {"lines": [3], "reason": "The account on record is 4471."}
    looks = {"seat 1": [("supplier", {"name": "Acme"})]}
    model = scripted({"seat 1": by_record, "seat 2": by_record}, looks, said)
    monkeypatch.setattr(invoice, "open_colony", partial(simulate, model=model))
    run(invoice.main, "scripted")
    assert capsys.readouterr().out.startswith(
        'hold: The account on record is 4471.\n  3: supplier(name="Acme")'
    )
    assert len(Path(invoice.__file__).read_text().splitlines()) < 40


def test_a_trial_ends_unless_it_is_paid_and_no_mail_goes_twice(capsys):
    runpy.run_module("examples.trials", run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        "day 0, to ada: Welcome",
        "day 1, to bob: Welcome",
        "day 5, to ada: Thank you",
        "day 12, to bob: Three days are left",
        "day 15, to bob: Your trial has ended",
        "customers: ada",
    ]
