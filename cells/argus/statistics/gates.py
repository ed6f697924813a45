"""The statistical test of a quality gate: it holds, fails or is undecided. No I/O."""

import math
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from cells.argus.messages import GateResult
from cells.argus.metrics import metric_named
from cells.argus.quality_gates import GateCondition
from cells.argus.samples import SampleSummary, percentile, pooled, widest
from cells.argus.statistics.intervals import Interval, of_mean, of_percentile, of_score, student_t
from cells.text import figure
from colony.words import counted

MOST_SAMPLES = 10**8
"""A gate that would need more samples than this counts as unprovable."""


class Arm(Struct, frozen=True):
    """All that was measured of one metric under one value."""

    samples: SampleSummary = SampleSummary()
    batches: SampleSummary = SampleSummary()
    """The batch means, for a metric whose single samples are not recorded."""

    def plus(self, part: SampleSummary) -> "Arm":
        return Arm(pooled([self.samples, part]), pooled([self.batches, SampleSummary(part.value, 1)]))

    def on_the_scale_of(self, before: SampleSummary) -> "Arm":
        """A few scores do not show how high or low one can be, so those from before the trial count too."""
        return Arm(replace(self.samples, scale=widest([self.samples, before])), self.batches)


class Comparison(Struct, frozen=True):
    gate: GateCondition
    old: Arm
    new: Arm
    pairs: Sequence[tuple[SampleSummary, SampleSummary]] = ()
    """The same samples by pair of blocks, old first. Their spread also shows faults that come in bursts."""

    @classmethod
    def of_pairs(
        cls, gate: GateCondition, pairs: Sequence[tuple[SampleSummary, SampleSummary]], before: SampleSummary
    ) -> "Comparison":
        old, new = (pooled(pair[side] for pair in pairs) for side in (0, 1))
        return cls(gate, Arm(old).on_the_scale_of(before), Arm(new), pairs)

    def value(self, arm: Arm) -> float | None:
        below = metric_named(self.gate.metric).below
        return percentile(arm.samples.histogram, below) if below and arm.samples.count else arm.samples.value

    @property
    def seems_to_fail(self) -> bool:
        old, new = self.value(self.old), self.value(self.new)
        return new is not None and not self.gate.holds(new, old or 0)

    def result(self, alpha: float, times: float = 1) -> GateResult:
        """`alpha` is the chance of a wrong `holds` or `fails`, each. `times` multiplies the samples."""
        gate, old, new = self.gate, self.value(self.old), self.value(self.new)
        count = self.new.samples.count
        if new is None or (gate.factor and old is None):
            return GateResult(str(gate), "unmeasured", old, new, samples=count)
        down, up = self._error_margins(self.new, alpha, times)
        if gate.factor:  # The two errors add as variances do (Zou and Donner's MOVER).
            old_down, old_up = self._error_margins(self.old, alpha, times)
            down, up = math.hypot(down, gate.factor * old_up), math.hypot(up, gate.factor * old_down)
        between = self._margin_between_pairs(alpha) / math.sqrt(times)
        low, high = new - max(down, between), new + max(up, between)
        least, most = self._scale or (0.0, math.inf)
        ends = [end if math.isfinite(end) else None for end in (max(low, least), min(high, most))]
        found = GateResult(str(gate), "undecided", old, new, gate.limit(old or 0), ends[0], ends[1], count)
        if (holds := gate.holds(low, old or 0)) != gate.holds(high, old or 0):
            return found
        return replace(found, state="holds" if holds else "fails")

    def needed(self, alpha: float) -> int | None:
        """Return about how many samples of the new value would decide, if the values stayed the same."""
        count = self.new.samples.count
        few, many = 1.0, MOST_SAMPLES / max(count, 1)
        if self.result(alpha, many).state in ("undecided", "unmeasured"):
            return None
        while many > 1.02 * few:
            times = math.sqrt(few * many)
            few, many = (times, many) if self.result(alpha, times).state == "undecided" else (few, times)
        unit = 10 ** max(len(str(int(many * count))) - 2, 0)
        return int(math.ceil(many * count / unit) * unit)

    @property
    def _scale(self) -> Interval | None:
        return widest([self.old.samples, self.new.samples])

    def _error_margins(self, arm: Arm, alpha: float, times: float) -> tuple[float, float]:
        """Return how far the truth may lie below an arm's value, and above it."""
        value, samples = self.value(arm) or 0, replace(arm.samples, count=round(arm.samples.count * times))
        if below := metric_named(self.gate.metric).below:
            low, high = of_percentile(samples, below, alpha)
        elif self._scale:
            low, high = of_score(samples, self._scale, alpha)
        elif self.pairs:
            low = high = value
        else:
            low, high = of_mean(arm.batches, alpha)
            return (high - low) / 2, (high - low) / 2
        return max(value - low, 0), max(high - value, 0)

    def _margin_between_pairs(self, alpha: float) -> float:
        """Student's interval with each pair as a cluster. For a relative gate, drift cancels within it."""
        factor, errors = self.gate.factor, []
        for old, new in self.pairs:
            if new.count or (factor and old.count):
                errors.append(_influence(new, self.new.samples) - factor * _influence(old, self.old.samples))
        if len(errors) < 2:
            return math.inf if self.pairs else 0.0
        variance = sum(error * error for error in errors) * len(errors) / (len(errors) - 1)
        return student_t(len(errors) - 1, alpha) * math.sqrt(variance)


def _influence(part: SampleSummary, whole: SampleSummary) -> float:
    return ((part.value or 0) - (whole.value or 0)) * part.count / whole.count if part.count else 0.0


def fewest_samples(gate: GateCondition, present: SampleSummary, alpha: float) -> int | None:
    """Return the samples that could show a gate to hold if the new value were perfect, if any could."""
    best = SampleSummary(0.0, 1, histogram={0.0: 1})
    if present.scale:
        best = SampleSummary(present.scale[gate.is_floor], 1, scale=present.scale)
    elif gate.is_floor or not present.histogram:
        return 1
    ideal = Comparison(gate, Arm(replace(present, count=1)), Arm(best))
    return None if ideal.seems_to_fail else ideal.needed(alpha)


def describe_gate_result(result: GateResult) -> str:
    """Say what was measured, and how it compares with the old value."""
    if result.new is None or result.state == "unmeasured":
        return f"nothing measured the gate {result.gate} under the {'old' if result.samples else 'new'} value"
    verb = {"holds": "held", "fails": "broke", "undecided": "could be shown neither to hold nor to fail"}
    low, high = ("?" if end is None else figure(end) for end in (result.low, result.high))
    against = "" if result.old is None else f", and {figure(result.old)} under the old value"
    text = f"{figure(result.new)} ({low} to {high}) over {counted(result.samples, 'sample')}{against}"
    if result.state == "undecided":
        text += (
            f"; it would take about {result.needed:,}" if result.needed else "; it is too close to its limit"
        )
    return f"the gate {result.gate} {verb[result.state]}: {text}"
