"""The examples that need no server."""

import runpy

from colony.testing import run, simulate
from examples import quotes


def test_every_order_takes_the_cheapest_carrier_that_answers_in_time(capsys, monkeypatch):
    monkeypatch.setattr(quotes, "open_colony", simulate)
    run(quotes.main)
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(
        f"order {n} goes by road" for n in range(20)
    )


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
