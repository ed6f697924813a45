"""Waking an agent that has stopped, and knowing when to give up."""
