"""Showing why the door refused."""

from collections.abc import Sequence

from colony.receipts import Fault, explain
from colony.terminal import say


def say_faults(faults: Sequence[Fault]) -> None:
    """List them if there are several. The first is the command's one-line cause."""
    for fault in faults if len(faults) > 1 else ():
        say(f"  {explain(fault)}")
