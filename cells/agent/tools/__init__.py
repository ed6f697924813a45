"""What an agent can do: cells whose methods are tools, and MCP servers."""

from cells.toolbox.cell import Toolbox, tool
from cells.toolbox.messages import Outcome

__all__ = ["Outcome", "Toolbox", "tool"]
