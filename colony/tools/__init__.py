"""The tool loop: a model calls plain functions until it has a typed answer, and each call is recorded."""

from colony.tools.approval import Approval, ApprovalRequest, Decision
from colony.tools.loop import run_tools
from colony.tools.results import BudgetSpent, Finished, ToolResult
from colony.tools.tool import Tool, ToolError

__all__ = [
    "Approval",
    "ApprovalRequest",
    "BudgetSpent",
    "Decision",
    "Finished",
    "Tool",
    "ToolError",
    "ToolResult",
    "run_tools",
]
