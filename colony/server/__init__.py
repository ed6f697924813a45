"""The HTTP API, the page and /metrics."""

from colony.server.serving import serve

__all__ = ["serve"]
