"""Convert between requests and tokens: the chat template, thinking, tool calls and the reply."""

from colony.llm.llama.chat.generation import Steps
from colony.llm.llama.chat.planning import ChatPlanner, ReplyPlan

__all__ = ["ChatPlanner", "ReplyPlan", "Steps"]
