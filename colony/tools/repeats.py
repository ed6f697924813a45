"""Detect repeated tool calls. No I/O."""

from collections.abc import Sequence
from typing import Any

from colony.tools.results import ToolResult
from colony.tools.tool import Tool, ToolOutcome


def outcome_if_repeated(
    tool: Tool, arguments: dict[str, Any], earlier: Sequence[ToolResult]
) -> ToolOutcome | None:
    """Return the outcome of a call that must not run again, or None if it may run.

    Small models often repeat a call. That must not repeat a payment or an approval request.
    """
    own = [result for result in earlier if result.tool == tool.name]
    for result in own:
        if result.arguments == arguments and result.status in ("refused", "timed_out"):
            return ToolOutcome(result.status, result.text)
        if result.arguments == arguments and result.status == "done" and not tool.repeatable:
            return ToolOutcome("failed", f"you have made this call already. Its result was:\n{result.text}")
    if tool.max_uses is not None and sum(result.status == "done" for result in own) >= tool.max_uses:
        return ToolOutcome("failed", f"{tool.name} has been used already, and was not run again")
    return None


def is_repeating(results: Sequence[ToolResult]) -> bool:
    """Whether the last three calls were the same, and the model has ignored the error."""
    last = results[-3:]
    is_same = len(last) == 3 and all((x.tool, x.arguments) == (last[0].tool, last[0].arguments) for x in last)
    return is_same and all(x.status != "done" for x in last[1:])
