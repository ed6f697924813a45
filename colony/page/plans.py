"""Show a plan that waits for approval inside a list. No I/O."""

from collections.abc import Callable

from colony.page.values import Block, Link, Query

MAX_INLINE_CHARACTERS = 2000


def plan_or_link(plan: Callable[[], Block], characters: int, address: Query) -> Block:
    """Return the plan, or a link to its own page if it is long. A plan is never truncated."""
    if characters <= MAX_INLINE_CHARACTERS:
        return plan()
    return Block(
        "", (), [], [f"It has {characters:,} characters.", Link("Read all of it, and decide", address)]
    )
