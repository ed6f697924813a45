"""What the buttons of argus do."""

from collections.abc import Sequence

from cells.argus.charter.cell import Enable, Review
from cells.argus.charter_schema import Goal
from cells.argus.goal_status import GoalState
from cells.argus.operator_acts import send_act
from cells.argus.page.hives import ArgusHive
from colony import Ledger, Remote
from colony.page import Button, Command

_ACTOR = "the page"


class SwitchGoal(Command, frozen=True):
    goal: str
    enabled: bool
    at: str | None = None

    def words(self) -> Sequence[str]:
        return _command_words("enable" if self.enabled else "disable", self.goal, self.at)

    async def run(self, colony: Remote, ledger: Ledger) -> str:
        return _done_message(await send_act(colony, ledger, self.at, Enable(self.goal, self.enabled, _ACTOR)))


class ReviewDraft(Command, frozen=True):
    draft: str
    approved: bool
    at: str | None = None

    def words(self) -> Sequence[str]:
        return _command_words("approve" if self.approved else "deny", self.draft, self.at)

    async def run(self, colony: Remote, ledger: Ledger) -> str:
        return _done_message(
            await send_act(colony, ledger, self.at, Review(self.draft, self.approved, _ACTOR))
        )


def switch_button(hive: ArgusHive, goal: Goal, state: GoalState) -> Button:
    if not goal.enabled:
        return Button("Enable", SwitchGoal(goal.id, True, hive.at))
    question = f"Disable {goal.id}, and revert its running trial?" * (state.state == "on_trial")
    return Button("Disable", SwitchGoal(goal.id, False, hive.at), question)


def _command_words(verb: str, name: str, at: str | None) -> list[str]:
    return ["charter", verb, *([f"--at={at}"] if at else ()), *["--"] * name.startswith("-"), name]


def _done_message(summary: str) -> str:
    return f"Done: {summary}."
