"""Convert between requests and tokens: the chat template, thinking, tool calls and the reply."""

from colony.llm.llama.chat.planning import Chat, Plan
from colony.llm.llama.chat.replies import Steps

__all__ = ["Chat", "Plan", "Steps"]
