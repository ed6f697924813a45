"""Whether a case's flags are trouble."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cells.alerts.gate.labels import Label, name_of
from cells.alerts.messages import Finding, Flag, Verdict, Vote, changed, said_by
from cells.alerts.redaction import redact
from cells.council import Decision, Example, Line, Opinion, Seat, Skill, convene
from cells.watch.council.allowance import Allowance
from cells.watch.council.cases import Case
from cells.watch.council.labelled import HARMLESS, TROUBLE
from cells.watch.council.panel import Panel
from cells.watch.council.questions import is_trouble
from cells.watch.council.tools import Tools
from colony import Context
from colony.llm import ModelError

_UNSURE = 0.1
"""A belief this near to one half is shown as no opinion."""
_SURE_OF_A_NOTICE = 0.9
"""Nearly all that is merely new is harmless, so a small share of wrong votes would make most alerts false."""
_LINE = 240


class Judgement:
    def __init__(
        self, ctx: Context[Any], panel: Panel | None, labels: Sequence[Label], tools: Tools, left: Allowance
    ) -> None:
        self._ctx, self._panel, self._labels, self._tools, self._left = ctx, panel, labels, tools, left

    async def of(self, case: Case) -> Finding:
        """Judge each flag by itself, as in the exam, until one is a candidate."""
        findings = []
        for flag in case.flags:
            findings.append(finding := changed(await self._of_flag(flag), flags=case.count))
            if finding.outcome == "candidate":
                return finding
        finding = next((each for each in findings if each.outcome == "inconclusive"), findings[0])
        if finding.outcome == "nothing_wrong" and case.unread:
            return changed(
                finding, outcome="inconclusive", reason=f"{case.unread} of {case.count} flags went unread"
            )
        return finding

    async def _of_flag(self, flag: Flag) -> Finding:
        text = said_by(flag)[:_LINE]
        if same := next((x for x in self._labels if x.firm and x.name == name_of(flag)), None):
            return _as_labelled(flag, same)
        if self._panel is None:
            return Finding(flag, "inconclusive", "there is no model")
        if flag.kind == "anomaly" or not flag.line:
            return Finding(flag, "inconclusive", "the seats are examined on log lines, and this is a gauge")
        seats, examples = list[Seat](), list[Example]()
        if seat := await self._panel.neighbours_seat():
            seat, nearest, decisive = await self._with_labels(seat, text)
            if decisive:
                return _as_labelled(flag, decisive)
            seats, examples = [seat], [Example([x.text], TROUBLE if x.trouble else HARMLESS) for x in nearest]
        if (budget := self._left.budget()) is None:
            if not seats:
                return Finding(flag, "inconclusive", self._left.why_spent)
        else:
            seats += [replace(x, tools=self._tools.lookups()) for x in await self._panel.for_judgement()]
        decision = await convene(self._ctx, seats, is_trouble(text, examples), budget)
        self._left.charge(decision)
        finding = Finding(flag, decision.exit, redact(decision.reason), votes=self._votes(flag, decision))
        if (
            flag.severity == "notice"
            and decision.verdict == TROUBLE
            and decision.beliefs[TROUBLE] < _SURE_OF_A_NOTICE
        ):
            return changed(finding, outcome="inconclusive", reason=f"{finding.reason}, but it is only new")
        return finding

    async def _with_labels(self, seat: Seat, text: str) -> tuple[Seat, list[Label], Label | None]:
        assert self._panel and self._panel.neighbours
        if seat.skill.failure:
            return seat, [], None
        try:
            near = await self._panel.neighbours.near(text, self._labels)
        except ModelError as error:
            return replace(seat, skill=Skill(0.0, failure=str(error))), [], None

        async def judge(_: Sequence[Line]) -> dict[str, float]:
            return near.beliefs

        return replace(seat, judge=judge), near.labels, near.decisive if seat.skill.weight else None

    def _votes(self, flag: Flag, decision: Decision[str]) -> list[Vote]:
        def vote(opinion: Opinion) -> Vote:
            if not opinion.beliefs:
                return Vote(opinion.seat, opinion.round, "failed", remark=redact(opinion.failure))
            belief, claim = opinion.beliefs[TROUBLE], opinion.claim
            verdict: Verdict = (
                "unsure" if abs(belief - 0.5) < _UNSURE else "trouble" if belief > 0.5 else "harmless"
            )
            seen = self._tools.shown.get(claim.cites[0].text) if claim else None
            cites = (seen.line if seen else flag.line) or None
            remark, tool = redact(claim.text) if claim else "", redact("; ".join(opinion.looked)) or None
            return Vote(opinion.seat, opinion.round, verdict, belief, cites, remark, tool, opinion.weight)

        return list(map(vote, decision.opinions))


def _as_labelled(flag: Flag, label: Label) -> Finding:
    if label.trouble:
        return Finding(flag, "candidate", f"you said that this mattered: {label.text}", by_label=True)
    return Finding(flag, "nothing_wrong", f"it is like a line that you ignore: {label.text}", by_label=True)
