"""One case from its flags to its finding: gather, judge, and then look for the cause."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import structs

from cells.alerts.gate.labels import Label
from cells.alerts.gate.recall import Recalled
from cells.alerts.messages import Finding, Flag, Investigation, changed
from cells.watch.council.allowance import Allowance
from cells.watch.council.cases import Case
from cells.watch.council.investigation import by_code, by_council
from cells.watch.council.judgement import Judgement
from cells.watch.council.panel import Panel
from cells.watch.council.tools import Tools
from colony import Context

_STILL_GOOD = 3600.0
"""For so long, more flags of an incident get the seats' last answer, if code still has that suspect."""


class Hearing(NamedTuple):
    ctx: Context[Any]
    panel: Panel | None
    labels: Sequence[Label]
    recalled: Recalled
    left: Allowance
    archive: str | None
    gate: str | None

    async def hold(self, case: Case) -> Finding:
        lead = case.flags[0]
        if case.routine:
            finding = Finding(lead, "inconclusive", "found on patrol", case.count, patrol=True)
        elif lead.floor == "alert" and self.panel:
            finding = Finding(lead, "candidate", "a hard fact needs no vote", case.count)
        else:
            finding = await Judgement(self.ctx, self.panel, self.labels, self._tools(lead), self.left).of(
                case
            )
        if finding.outcome != "nothing_wrong":
            with_seats = case.routine or finding.outcome == "candidate"
            finding = changed(finding, investigation=await self._investigate(finding.flag, with_seats))
        return changed(finding, tokens=self.left.tokens_spent, seconds=self.left.seconds_spent)

    async def _investigate(self, flag: Flag, with_seats: bool) -> Investigation:
        tools = self._tools(flag)
        gathered = await tools.gather()
        found = by_code(flag, gathered, self.recalled.past)
        if not (self.panel and with_seats and self.archive and (budget := self.left.budget())):
            return found
        last = self.recalled.finding
        if (
            last
            and last.investigation
            and last.investigation.votes
            and abs(flag.at - last.flag.at) < _STILL_GOOD
        ):
            known = last.investigation
            if known.cause and any(x.observation.text == known.cause.text for x in gathered.suspects):
                return structs.replace(known, timeline=found.timeline)
        seats = await self.panel.for_causes()
        if not (seats and (gathered.suspects or any(seat.skill.weight for seat in seats))):
            return found
        found, decision = await by_council(self.ctx, flag, gathered, found, seats, tools, budget)
        self.left.charge(decision)
        return found

    def _tools(self, flag: Flag) -> Tools:
        return Tools(self.ctx, flag, self.archive, self.gate)
