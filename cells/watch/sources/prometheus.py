"""Reading an exporter's metrics in Prometheus' text format."""

import math
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Annotated, NamedTuple

import anyio
from msgspec import Meta, field

from cells.alerts.messages import Check, SourceReading
from cells.watch.sources.addresses import Url
from cells.watch.sources.http_checks import get
from cells.watch.sources.probe import CheckSeverity, Kept, Name

MAX_SERIES = 100
_TYPE = re.compile(r"^[ \t]*#[ \t]*TYPE[ \t]+(\S+)[ \t]+(\w+)", re.MULTILINE)
_SAMPLE = re.compile(r"^[ \t]*([a-zA-Z_:][\w:]*)[ \t{].*", re.MULTILINE)


class Scrape(Url, frozen=True):
    metrics: Annotated[list[Name], Meta(max_length=MAX_SERIES)] = field(default_factory=list)
    """Names or globs, for the anomaly detector to learn. A counter becomes a rate per second."""
    above: dict[str, float] = field(default_factory=dict)
    below: dict[str, float] = field(default_factory=dict)
    severity: CheckSeverity = "warning"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.metrics or self.above or self.below):
            raise ValueError(f"say what to watch at {self.shown}: give metrics, above or below")


class _MetricFamily(NamedTuple):
    name: str
    type: str

    @property
    def is_counter(self) -> bool:
        """A histogram's and a summary's `_count`, `_sum` and `_bucket` are counters too."""
        return self.type in ("counter", "part")

    def matching(self, patterns: Iterable[str]) -> list[str]:
        # OpenMetrics and the client libraries add `_total` to a counter's name.
        names = [self.name, *[f"{self.name.removesuffix('_total')}_total"] * (self.type == "counter")]
        return [each for each in patterns if any(fnmatchcase(name, each) for name in names)]


async def look(scrape: Scrape, source: str, kept: Kept, now: float) -> SourceReading:
    status, text = await get(scrape.url)
    if status != 200:
        return SourceReading(source, f"it answers with status {status}")
    return await anyio.to_thread.run_sync(_read, scrape, text, source, kept, now)


def _read(scrape: Scrape, text: str, source: str, kept: Kept, now: float) -> SourceReading:
    wanted, types = {*scrape.metrics, *scrape.above, *scrape.below}, dict(_TYPE.findall(text))
    lines = [(found[1], found[0]) for found in _SAMPLE.finditer(text)]
    offered = (_MetricFamily(name, _type_of(name, types)) for name in {name for name, _ in lines})
    metrics = {each.name: each for each in offered if each.matching(wanted)}
    lines = [each for each in lines if each[0] in metrics]
    faults = []
    if absent := wanted.difference(*(each.matching(wanted) for each in metrics.values())):
        faults.append(f"it has no metric {', '.join(sorted(absent))}")
    if len(lines) > MAX_SERIES:
        faults.append(f"{len(lines):,} series match, and {MAX_SERIES} are read")
    try:
        series = [(metrics[name], *_parse(line)) for name, line in lines[:MAX_SERIES]]
    except (ValueError, IndexError):
        return SourceReading(source, "its answer is not in Prometheus' text format")
    before, checks, samples = dict(kept), list[Check](), {}
    kept.clear()
    kept[""] = now
    for metric, name, value in series:
        if metric.is_counter:
            kept[name], last = value, before.get(name, math.inf)
            value = (value - last) / (now - before[""]) if value >= last and now > before[""] else math.nan
        if not math.isnan(value) and metric.matching(scrape.metrics):
            samples[name] = value
        # A counter that was reset has no rate, and an idle summary has no quantiles. Keep the last value.
        if math.isnan(value) and (metric.is_counter or metric.type == "summary"):
            value = before.get(f"last {name}", value)
        elif math.isnan(value) and metric.matching([*scrape.above, *scrape.below]):
            faults.append(f"{name} is NaN")
        if not math.isnan(value):
            kept[f"last {name}"] = value
            checks += _checks(scrape, metric, name, value)
    return SourceReading(source, "; ".join(faults) or None, checks, samples)


def _type_of(name: str, types: dict[str, str]) -> str:
    stem, _, suffix = name.rpartition("_")
    if name in types:
        return types[name]
    if suffix in ("count", "sum", "bucket") and types.get(stem) in ("histogram", "summary"):
        return "part"
    return "counter" if suffix == "total" and types.get(stem) == "counter" else "untyped"


def _parse(line: str) -> tuple[str, float]:
    """Return a series' name and value. The parser gets no TYPE line, since it would rename a counter."""
    from prometheus_client.parser import text_string_to_metric_families

    [[sample]] = (family.samples for family in text_string_to_metric_families(line))
    labels = ",".join(f"{key}={value}" for key, value in sorted(sample.labels.items()))
    return (f"{sample.name}{{{labels}}}" if labels else sample.name)[:200], float(sample.value)


def _checks(scrape: Scrape, metric: _MetricFamily, name: str, value: float) -> Iterator[Check]:
    for side, sign, limits in ("above", 1, scrape.above), ("below", -1, scrape.below):
        if patterns := metric.matching(limits):
            limit = sign * min(sign * limits[each] for each in patterns)
            failing = sign * value > sign * limit
            amount = f"{value:.4g}{' a second' * metric.is_counter}"
            summary = f"{name} is {amount}, {'' if failing else 'not '}{side} {limit:g}"
            yield Check(side, name, failing, summary, scrape.severity, patience=2)
