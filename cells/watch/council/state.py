"""The state and tables of the watch's council."""

from msgspec import field

from cells.alerts.gate.council_queries import RecalledIncidents
from cells.alerts.gate.labels import Label
from cells.watch.council.cases import CouncilCase, Inquiry
from cells.watch.council.examined_seats import Grades
from colony import Context, State, Table

Spent = dict[int, tuple[int, float]]
"""Tokens and seconds, by the hour."""

CASES = Table("cases", CouncilCase, key="key")
INQUIRIES = Table("inquiries", Inquiry, key="name")
LABELS = Table("labels", Label, key="name")


class WatchCouncilState(State):
    waiting: dict[str, tuple[int, int]] = {}
    """The weight of each case, oldest first."""
    spent: Spent = {}
    blind: list[str] = []
    grades: Grades = field(default_factory=Grades)
    revision: int = 0
    """The revision of the owner's labels, which are copied from the gate."""
    cleared: list[str] = []
    """The cleared flags that will be looked at again."""
    told_failed: dict[str, float] = {}
    """When each seat's failure was last reported to the digest."""
    last_seen: dict[str, float] = {}
    """When each line that mattered last came."""
    hearing: bool = False
    """A case is off the queue, and has no findings yet."""
    graded_in: str = ""
    """A hash of the process and of the untunable params for which the grades are valid."""
    inquiries: dict[str, tuple[int, int]] = {}
    """The weight of each inquiry, oldest first."""
    cause_spent: Spent = {}
    cause_grades: Grades = field(default_factory=Grades)
    """Kept apart from `spent` and `grades`, which must not depend on any tunable."""


async def copy_labels(recalled: RecalledIncidents, ctx: Context[WatchCouncilState]) -> list[Label]:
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
