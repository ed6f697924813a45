"""The supervision policy of the watch's cells."""

from colony import Supervision

FAIL_FAST_SUPERVISION = Supervision(bugs=(Exception,), stuck_after=120, timeout=300)
"""For the cells from the sources to the gate, where long retries of one message would delay later alerts.
So every exception counts as a bug and is retried briefly. A source's read times out after 30 seconds."""
