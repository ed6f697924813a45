"""What the watch's council keeps."""

from msgspec import field

from cells.alerts.gate.labels import Label
from cells.alerts.gate.recall import Recalled
from cells.watch.council.cases import Case, Inquiry
from cells.watch.council.panel import Grades
from colony import Context, State, Table

Spent = dict[int, tuple[int, float]]
"""Tokens and seconds, by the hour."""

CASES = Table("cases", Case, key="key")
INQUIRIES = Table("inquiries", Inquiry, key="name")
LABELS = Table("labels", Label, key="name")


class Minutes(State):
    waiting: dict[str, tuple[int, int]] = {}
    """The weight of each case, oldest first."""
    spent: Spent = {}
    blind: list[str] = []
    grades: Grades = field(default_factory=Grades)
    revision: int = 0
    """That of the owner's labels, which are copied from the gate."""
    cleared: list[str] = []
    """The cleared flags that will be looked at again."""
    told_failed: dict[str, float] = {}
    """When the digest was last given each seat's failure."""
    last_seen: dict[str, float] = {}
    """When each line that mattered last came."""
    hearing: bool = False
    """A case is off the queue, and has no findings yet."""
    graded_in: str = ""
    """Names the process and the untunable params that the grades are of."""
    inquiries: dict[str, tuple[int, int]] = {}
    """The weight of each, oldest first."""
    cause_spent: Spent = {}
    cause_grades: Grades = field(default_factory=Grades)
    """Like `spent` and `grades`, which must hold nothing that a tunable has brought about."""


async def copy_labels(recalled: Recalled, ctx: Context[Minutes]) -> list[Label]:
    table = ctx.table(LABELS)
    known = [label async for label in table]
    if recalled.labels is None:
        return known
    for label in known:
        table.delete(label.name)
    for label in recalled.labels:
        table.put(label)
    ctx.state.revision = recalled.revision
    return recalled.labels
