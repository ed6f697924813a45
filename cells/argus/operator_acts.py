"""Sends an operator's act (load, enable or review) to the charter cell, for the commands and the page."""

from cells.argus.charter.cell import CharterCell, Enable, Load, Review
from cells.argus.receipts.reader import find_argus
from colony import ColonyError, Ledger, Remote


async def send_act(colony: Remote, ledger: Ledger, at: str | None, act: Load | Enable | Review) -> str:
    """Return a summary of the result, or raise `ColonyError`. `at` picks one argus of several."""
    path = f"{await find_argus(ledger, at)}/charter"
    match act:
        case Load():
            done = await colony.ask(path, CharterCell.load, act)
        case Enable():
            done = await colony.ask(path, CharterCell.enable, act)
        case Review():
            done = await colony.ask(path, CharterCell.review, act)
    if done.refused:
        raise ColonyError(done.summary)
    return done.summary
