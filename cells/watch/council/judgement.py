"""Judge whether a flag is trouble. Each flag is judged alone, as in the exam."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cells.alerts.gate.labels import Label, name_of
from cells.alerts.messages import Finding, Flag, Verdict, Vote, changed, summary_without_host
from cells.alerts.redaction import redact
from cells.council import Decision, Example, Opinion, convene
from cells.watch.council.case_budget import CaseBudget
from cells.watch.council.examined_seats import ExaminedSeats
from cells.watch.council.labelled_examples import HARMLESS, TROUBLE
from cells.watch.council.questions import is_trouble
from cells.watch.council.tools import Tools
from colony import Context

_UNSURE = 0.1
"""A belief this near to one half is shown as no opinion."""
_SURE_OF_A_NOTICE = 0.9
"""Nearly all that is merely new is harmless, so a small share of wrong votes would make most alerts false."""
_MAX_LINE_LENGTH = 240


class Judgement:
    def __init__(
        self,
        ctx: Context[Any],
        panel: ExaminedSeats | None,
        labels: Sequence[Label],
        tools: Tools,
        budget_left: CaseBudget,
    ) -> None:
        self._ctx, self._panel, self._labels, self._tools, self._budget_left = (
            ctx,
            panel,
            labels,
            tools,
            budget_left,
        )

    async def of(self, flag: Flag, *, routine: bool) -> Finding:
        text = summary_without_host(flag)[:_MAX_LINE_LENGTH]
        if flag.floor == "alert":
            hard = Finding(flag, "candidate", "a hard fact needs no vote")
            return hard if self._panel else Finding(flag, "inconclusive", "there is no model")
        if same := next((x for x in self._labels if x.firm and x.trouble and x.name == name_of(flag)), None):
            return _as_labelled(flag, same)
        if routine:
            return Finding(flag, "inconclusive", "found on patrol")
        if self._panel is None:
            return Finding(flag, "inconclusive", "there is no model")
        if flag.kind == "anomaly" or not flag.line:
            return Finding(flag, "inconclusive", "the seats are examined on log lines, and this is a gauge")
        seat, near = await self._panel.neighbours_on(text, self._labels)
        if near and near.decisive:
            return _as_labelled(flag, near.decisive)
        seats = [seat] if seat else []
        examples = [
            Example([x.text], TROUBLE if x.trouble else HARMLESS) for x in (near.labels if near else ())
        ]
        if (budget := self._budget_left.budget()) is None:
            if not seats:
                return Finding(flag, "inconclusive", self._budget_left.why_spent)
        else:
            seats += [replace(x, tools=self._tools.lookups()) for x in await self._panel.for_judgement()]
        began = self._ctx.now()
        decision = await convene(self._ctx, seats, is_trouble(text, examples), budget)
        self._budget_left.charge(decision)
        votes = self._votes(flag, decision)
        finding = Finding(flag, decision.exit, redact(decision.reason), votes=votes, judged_at=began)
        if decision.verdict == HARMLESS and budget is None and self._panel.has_language_models:
            return changed(
                finding, outcome="inconclusive", reason=f"{self._budget_left.why_spent}; {finding.reason}"
            )
        is_only_new = flag.severity == "notice" and decision.verdict == TROUBLE
        if is_only_new and decision.beliefs[TROUBLE] < _SURE_OF_A_NOTICE:
            return changed(finding, outcome="inconclusive", reason=f"{finding.reason}, but it is only new")
        return finding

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
