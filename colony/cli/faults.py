"""Print the faults for which the door rejected a mutation."""

from collections.abc import Sequence

from colony.receipts import Fault, explain
from colony.terminal import say


def say_faults(faults: Sequence[Fault]) -> None:
    """List the faults only if there are several, since the command's error line shows the first."""
    for fault in faults if len(faults) > 1 else ():
        say(f"  {explain(fault)}")
