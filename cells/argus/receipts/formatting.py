"""Formats changes, goals and metrics as text."""

import difflib
import re
from collections.abc import Sequence

from cells.argus.charter_schema import Goal
from cells.argus.messages import ParamChange
from cells.text import literal


def is_prose(change: ParamChange) -> bool:
    texts = [value for value in (change.old, change.new) if isinstance(value, str)]
    return any(len(text.split()) > 3 or "\n" in text for text in texts)


def describe_changes(changes: Sequence[ParamChange], arrow: str = "->") -> str:
    """Return one line, such as `/worker max_tokens 16 -> 8, think 0 -> 64`."""
    steps = (
        f"{x.param} rewritten" if is_prose(x) else f"{x.param} {literal(x.old)} {arrow} {literal(x.new)}"
        for x in changes
    )
    return f"{changes[0].cell} {', '.join(steps)}" if changes else ""


def diff_lines(change: ParamChange) -> list[str]:
    """Return all of both texts, a sentence to a line, marked as in a diff. Nothing is cut or left out."""
    old, new = (re.split(r"\n|(?<=[.!?]) ", str(text)) if text else [] for text in (change.old, change.new))
    lines = []
    # Not `ndiff`, whose search for similar lines can take seconds.
    for kind, a, b, c, d in difflib.SequenceMatcher(None, old, new).get_opcodes():
        lines += [f"{' ' if kind == 'equal' else '-'} {x}" for x in old[a:b]]
        lines += [f"+ {x}" for x in new[c:d] if kind != "equal"]
    return lines


def describe_goal(goal: Goal) -> str:
    aim = f"{goal.direction} {metric_label(goal.metric, goal.cell)}"
    aim += f" by tuning {goal.cell}" if goal.cell and goal.metric_cell else ""
    return aim + (f", while {goal.quality_gate}" if goal.quality_gate else "")


def metric_label(metric: str, cell: str | None) -> str:
    return metric if cell is None or " " in metric else f"{metric} of {cell}"
