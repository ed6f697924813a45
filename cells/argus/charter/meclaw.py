"""Detects a charter in the meclaw project's format, to give one error and not one for each line. No I/O."""

from collections.abc import Mapping
from typing import Any

_METRICS = "llm_cost", "dlq_rate"

HOW_TO_PORT = (
    'To port it, delete the {"schema": ...} lines. '
    "In goals, drop `source`, and write the metric `cost` for `llm_cost` and `dead_letter_rate` for "
    "`dlq_rate`; any other is a `score.NAME` that a cell reports. "
    "Write a `quality_gate` as a condition, such as `score.correct >= 0.98 * baseline` for a "
    "`quality_floor_pct` of 2. "
    "Replace the rules by `kind` with one rule for each param that may move, such as "
    '{"rule": {"param": "max_tokens", "min": 16, "max": 1024}} or '
    '{"rule": {"param": "model", "choices": ["small.gguf", "large.gguf"]}}. '
    "`price_per_mtok` becomes the meter's param `prices`. "
    "`colony charter new` writes a charter to start from"
)


def detect_meclaw(document: Mapping[str, Any]) -> tuple[tuple[str, int], str] | None:
    """Return the place of the first goal or rule in meclaw's format, and how it was recognised."""
    for part in "goals", "rules":
        rows = document.get(part)
        for index, row in enumerate(rows if isinstance(rows, list) else ()):
            if isinstance(row, dict) and (sign := _sign(row)):
                return (part, index), sign
    return None


def _sign(row: Mapping[str, Any]) -> str | None:
    if list(row) == ["schema"]:
        return "a line that declares a schema"
    if row.get("metric") in _METRICS:
        return f"the metric {row['metric']}"
    if "kind" in row and "value" in row and not row.keys() & {"metric", "param"}:
        return "a rule by kind"
    if "source" in row and str(row.get("id")).startswith("goal:"):
        return "a goal with a source"
    return None
