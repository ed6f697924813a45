"""Runs a change on recorded turns, to reject one that is clearly worse before it gets live traffic."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import anyio

from cells.argus.messages import Case, ParamChange, ReceiptFinding
from cells.argus.metrics import SCORE, Prices, metric_named
from cells.argus.mutator.targets import with_model_specs
from cells.argus.quality_gates import GateCondition
from cells.argus.samples import SampleSummary, pooled
from cells.argus.statistics.gates import Arm, Comparison, describe_gate_result
from cells.argus.statistics.intervals import chance_of_at_least, of_mean
from cells.argus.statistics.trial_plan import FALSE_ALARM_RATE
from cells.text import figure
from colony import CannotRehearse, ColonyClosed, ColonyError, Context
from colony.llm import ModelError
from colony.views import Rehearsal, Score, Stats
from colony.words import counted

_REHEARSABLE_METRICS = SCORE, "tokens", "prompt_tokens", "output_tokens"
"""Latency and cost are excluded, because a rehearsal's model calls queue behind the live ones."""


@dataclass
class RehearsalResult:
    case: Case
    pairs: list[tuple[Rehearsal, Rehearsal]] = field(default_factory=list)
    """Each turn under the old values and under the new."""
    obstacle: str = ""
    """Why it has fewer turns than the budget allows."""
    outage: bool = False
    """A model failed, and the new value was not the cause."""
    refusal: ReceiptFinding | None = None

    @property
    def summary(self) -> str:
        if not self.pairs:
            return "" if self.refusal else f"not rehearsed: {self.obstacle or 'no turn is on record'}"
        goal, parts = self.case.goal, []
        for metric, cell in dict.fromkeys(
            [(goal.metric_name, goal.metric_cell), *((x.metric, x.cell) for x in goal.gates)]
        ):
            if values := self._values(metric, cell):
                old, new = (fmean(pair[side] for pair in values) for side in (0, 1))
                parts.append(f"{metric} went from {figure(old)} to {figure(new)}")
        if failed := sum(bool(new.failure) for _, new in self.pairs):
            parts.append(f"{failed:,} failed")
        parts += [f"and then {self.obstacle}"] if self.obstacle else []
        return (
            f"rehearsed on {counted(len(self.pairs), 'recorded turn')}: {', '.join(parts) or 'none failed'}"
        )

    @property
    def looks(self) -> list[int]:
        return [2**power for power in range(3, 10) if 2**power < self.case.charter.budget.rehearsal_turns]

    def why_worse(self) -> str | None:
        """Called at each of the `looks` and at the end. The error rate is split among those calls."""
        goal, alpha = self.case.goal, FALSE_ALARM_RATE / (len(self.looks) + 1)
        if _is_significantly_worse([bool(new.failure) - bool(old.failure) for old, new in self.pairs], alpha):
            error = next(new.failure for _, new in self.pairs if new.failure)
            return f"it fails where the old value does not: {error}"
        for gate in goal.gates:
            if why := self._why_broken(gate, alpha):
                return why
        loss, values = (
            1 if goal.direction == "lower" else -1,
            self._values(goal.metric_name, goal.metric_cell),
        )
        if _is_significantly_worse([loss * (new - old) for old, new in values], alpha):
            return f"{goal.metric} is worse, beyond chance"
        return None

    def _why_broken(self, gate: GateCondition, alpha: float) -> str | None:
        old, new = Arm(), Arm()
        for before, after in self._samples(gate.metric, gate.cell):
            old, new = old.plus(before), new.plus(after)
        comparison = Comparison(gate, old, new)
        # If the old value fails too, the rehearsal does not reproduce these turns.
        if not comparison.seems_to_fail or (not gate.factor and Comparison(gate, new, old).seems_to_fail):
            return None
        result = comparison.result(alpha)
        if result.state == "fails" and result.samples >= 4:
            return describe_gate_result(result)
        # Both values ran on the same turns, so a paired test applies.
        loss, values = -1 if gate.is_floor else 1, self._values(gate.metric, gate.cell)
        excess = pooled(SampleSummary(loss * (after - gate.limit(before)), 1) for before, after in values)
        is_worse = _is_significantly_worse([loss * (after - before) for before, after in values], alpha)
        if gate.factor and is_worse and of_mean(excess, alpha)[0] > 0:
            return f"the gate {gate} broke in a paired test of the same turns"
        return None

    def _samples(self, metric: str, cell: str | None) -> list[tuple[SampleSummary, SampleSummary]]:
        own = self.case.baseline.reading.cell
        if not metric.startswith(_REHEARSABLE_METRICS) or (
            cell not in (None, own) and not metric.startswith(SCORE)
        ):
            return []
        succeeded = [(old, new) for old, new in self.pairs if not (old.failure or new.failure)]
        read = [(_read(metric, cell or own, old), _read(metric, cell or own, new)) for old, new in succeeded]
        return [(old, new) for old, new in read if old.count and new.count]

    def _values(self, metric: str, cell: str | None) -> list[tuple[float, float]]:
        return [(old.value or 0, new.value or 0) for old, new in self._samples(metric, cell)]


def _read(metric: str, cell: str, turn: Rehearsal) -> SampleSummary:
    scores = {name: Score(1, value, value, value) for name, value in turn.scores.get(cell, {}).items()}
    usage = turn.model_seconds, turn.prompt_tokens, turn.output_tokens
    return metric_named(metric).read(Stats(1, 0, 0, None, None, None, None, 0, *usage, scores), Prices())


def _is_significantly_worse(losses: Sequence[float], alpha: float) -> bool:
    """A sign test, which also requires that the losses outweigh the gains."""
    worse, changed = sum(loss > 0 for loss in losses), sum(loss != 0 for loss in losses)
    return sum(losses) > 0 and chance_of_at_least(worse, changed, 0.5) <= alpha


async def rehearse(case: Case, changes: Sequence[ParamChange], ctx: Context[Any]) -> RehearsalResult:
    """Run the latest turns under both values, until the new one is clearly worse or the budget is spent."""
    budget, cell, found = case.charter.budget, changes[0].cell, RehearsalResult(case)
    values = with_model_specs(
        ctx, cell, {change.param: change.new for change in changes if change.param != "concurrency"}
    )
    if not (budget.rehearsal_turns and values):
        found.obstacle = (
            "concurrency can only be measured on live traffic" if not values else "rehearsal_turns is 0"
        )
        return found
    timeout = case.charter.rehearsal_seconds(case.goal)
    with anyio.move_on_after(timeout) as limit:
        try:
            await _run(found, cell, values, ctx)
        except ColonyClosed:
            raise
        except ModelError as error:
            found.obstacle, found.outage = str(error)[:300], True
        except ColonyError as error:
            found.refusal = ReceiptFinding("target_refused", str(error)[:500])
    if limit.cancelled_caught:
        found.obstacle = f"its {timeout:g} seconds ran out"
        found.obstacle += "" if found.pairs else "; the model may be down, or have no free lane"
    if not found.refusal and (why := found.why_worse()):
        found.refusal = ReceiptFinding("rehearsal", why[:500])
    return found


async def _run(found: RehearsalResult, cell: str, values: dict[str, Any], ctx: Context[Any]) -> None:
    refused_types = set()
    for turn in reversed(await ctx.recorded(cell, limit=found.case.charter.budget.rehearsal_turns)):
        if turn.type in refused_types:
            continue
        try:
            old = await ctx.rehearse(cell, turn.id, {})
            new = await _under_new_values(cell, turn.id, values, ctx)
        except CannotRehearse as error:
            refused_types.add(turn.type)
            found.obstacle = "" if found.pairs else str(error)[:300]
            continue
        found.pairs.append((old, new))
        found.obstacle = ""
        if len(found.pairs) in found.looks and found.why_worse():
            return


async def _under_new_values(cell: str, turn: int, values: dict[str, Any], ctx: Context[Any]) -> Rehearsal:
    """Blame the new values only if their model fails twice, and the old values work in between."""
    with suppress(ModelError):
        return await ctx.rehearse(cell, turn, values)
    await ctx.rehearse(cell, turn, {})
    try:
        return await ctx.rehearse(cell, turn, values)
    except ModelError as error:
        raise ColonyError(f"{cell}: its model fails under the new value: {error}") from None
