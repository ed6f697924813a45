"""Cells for long-running agents: the mind, its memory, feeds, tools, Telegram and monitors."""
