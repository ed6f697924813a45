"""What an agent can do: cells whose methods are tools, and MCP servers."""

from cells.agent.tools.messages import Outcome
from cells.agent.tools.toolbox import Toolbox, tool

__all__ = ["Outcome", "Toolbox", "tool"]
