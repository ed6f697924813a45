"""Turn one case's flags into findings: the seats judge each flag, and code looks for its cause."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import structs

from cells.alerts.gate.council_queries import RecalledIncidents
from cells.alerts.gate.labels import Label, name_of
from cells.alerts.messages import Finding, Flag, Investigation, changed
from cells.watch.council.case_budget import CaseBudget
from cells.watch.council.cases import CouncilCase
from cells.watch.council.examined_seats import ExaminedSeats
from cells.watch.council.judgement import Judgement
from cells.watch.council.root_cause import by_code
from cells.watch.council.tools import Tools
from colony import Context


class CaseReview(NamedTuple):
    ctx: Context[Any]
    panel: ExaminedSeats | None
    labels: Sequence[Label]
    recalled: RecalledIncidents
    budget: CaseBudget
    archive: str | None
    gate: str | None

    async def run(self, case: CouncilCase) -> list[Finding]:
        """Return a finding for each fact, so that a known or ignored fact does not hide another."""
        flags = list({name_of(flag): flag for flag in reversed(case.flags)}.values())[::-1]
        findings: list[Finding] = []
        for flag in flags:
            tokens, seconds = self.budget.tokens_spent, self.budget.seconds_spent
            judgement = Judgement(self.ctx, self.panel, self.labels, self._tools(flag), self.budget)
            finding = await judgement.of(flag, routine=case.routine)
            if finding.outcome == "nothing_wrong" and case.unread:
                unread = f"{case.unread} of {case.count} flags went unread"
                finding = changed(finding, outcome="inconclusive", reason=unread)
            if finding.outcome != "nothing_wrong":
                finding = changed(finding, investigation=await self._investigate(flag))
            cost = {
                "tokens": self.budget.tokens_spent - tokens,
                "seconds": self.budget.seconds_spent - seconds,
            }
            count = 1 if findings else case.count - len(flags) + 1
            findings.append(changed(finding, flags=count, own=case.routine, **cost))
        return findings

    async def _investigate(self, flag: Flag) -> Investigation:
        gathered = await self._tools(flag).gather()
        found = by_code(flag, gathered, self.recalled.past)
        last = self.recalled.finding  # Reuse the last cause of this fact, if it is still a suspect.
        known = last.investigation if last and last.is_about(flag) else None
        suspects = [each.observation.text for each in gathered.suspects]
        if known and known.votes and known.cause and known.cause.text in suspects:
            return structs.replace(known, timeline=found.timeline)
        return found

    def _tools(self, flag: Flag) -> Tools:
        return Tools(self.ctx, flag, self.archive, self.gate)
