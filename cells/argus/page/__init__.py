"""What argus adds to the page, to `colony status` and to /metrics."""

from cells.argus.page.buttons import ReviewDraft, SwitchGoal
from cells.argus.page.drafts import DraftQuery, draft_page, drafts
from cells.argus.page.goal import GoalQuery, goal_page
from cells.argus.page.goals import goals
from cells.argus.page.metrics import LAST_RECEIPT, OUTCOMES
from cells.argus.page.receipts import latest_receipts
from cells.argus.page.search import find_receipts
from colony.page import Extension, Finder, Panel, View

_TYPE = "argus-charter"
_FIELDS = {"cell": "Cell", "type": "Outcome or reason", "key": "Goal"}

extension = Extension(
    panels=[
        Panel("Goals", _TYPE, goals, "The charter has no goal."),
        Panel("Drafted prompts", _TYPE, drafts, ""),
        Panel("Receipts of argus", _TYPE, latest_receipts, "Argus has not ticked yet.", in_status=False),
    ],
    counts=[OUTCOMES],
    gauges=[LAST_RECEIPT],
    views=[View("goal", GoalQuery, goal_page), View("draft", DraftQuery, draft_page)],
    finders=[Finder("receipts", "Receipts", _TYPE, find_receipts, _FIELDS)],
    commands=[SwitchGoal, ReviewDraft],
)
