"""One case from its flags to its findings: the seats judge, and code looks for the cause."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import structs

from cells.alerts.gate.labels import Label, name_of
from cells.alerts.gate.recall import Recalled
from cells.alerts.messages import Finding, Flag, Investigation, changed
from cells.watch.council.allowance import Allowance
from cells.watch.council.cases import Case
from cells.watch.council.investigation import by_code
from cells.watch.council.judgement import Judgement
from cells.watch.council.panel import Panel
from cells.watch.council.tools import Tools
from colony import Context


class Hearing(NamedTuple):
    ctx: Context[Any]
    panel: Panel | None
    labels: Sequence[Label]
    recalled: Recalled
    left: Allowance
    archive: str | None
    gate: str | None

    async def hold(self, case: Case) -> list[Finding]:
        """Give a finding for each fact, so that one which is known or ignored hides no other."""
        flags = list({name_of(flag): flag for flag in reversed(case.flags)}.values())[::-1]
        findings: list[Finding] = []
        for flag in flags:
            tokens, seconds = self.left.tokens_spent, self.left.seconds_spent
            judgement = Judgement(self.ctx, self.panel, self.labels, self._tools(flag), self.left)
            finding = await judgement.of(flag, routine=case.routine)
            if finding.outcome == "nothing_wrong" and case.unread:
                unread = f"{case.unread} of {case.count} flags went unread"
                finding = changed(finding, outcome="inconclusive", reason=unread)
            if finding.outcome != "nothing_wrong":
                finding = changed(finding, investigation=await self._investigate(flag))
            cost = {"tokens": self.left.tokens_spent - tokens, "seconds": self.left.seconds_spent - seconds}
            count = 1 if findings else case.count - len(flags) + 1
            findings.append(changed(finding, flags=count, own=case.routine, **cost))
        return findings

    async def _investigate(self, flag: Flag) -> Investigation:
        gathered = await self._tools(flag).gather()
        found = by_code(flag, gathered, self.recalled.past)
        last = self.recalled.finding  # More flags of the same fact get the same answer, while it fits.
        known = last.investigation if last and last.is_about(flag) else None
        suspects = [each.observation.text for each in gathered.suspects]
        if known and known.votes and known.cause and known.cause.text in suspects:
            return structs.replace(known, timeline=found.timeline)
        return found

    def _tools(self, flag: Flag) -> Tools:
        return Tools(self.ctx, flag, self.archive, self.gate)
