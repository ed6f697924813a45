"""A plan to approve, in a list. No I/O."""

from collections.abc import Callable

from colony.page.values import Block, Link, Query

LONGEST_IN_A_LIST = 2000


def plan_or_link(plan: Callable[[], Block], characters: int, address: Query) -> Block:
    """A plan is never cut, so a long one is read and approved on its own page."""
    if characters <= LONGEST_IN_A_LIST:
        return plan()
    return Block(
        "", (), [], [f"It has {characters:,} characters.", Link("Read all of it, and decide", address)]
    )
