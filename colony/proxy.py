"""For cells that stand in for others, such as a bridge to another machine."""

from colony.messages import Answered
from colony.runtime.proxy import Proxy

__all__ = ["Answered", "Proxy"]
