"""How the watch's cells meet a failure."""

from colony import Supervision

NEVER_HELD_UP = Supervision(bugs=(Exception,), stuck_after=120, timeout=300)
"""For the path from the sources to the gate, where a message that waited out a fault would hold back the news
behind it. Whatever is raised gets the quick tries of a bug. A source gives up on a read after 30 seconds."""
