"""A virtual clock for a colony on a real event loop."""

from colony import Colony


class Clock:
    """It moves only when advanced, so that real files, threads and commands take no virtual time."""

    def __init__(self, now: float) -> None:
        self.now = now

    def __call__(self) -> float:
        return self.now

    async def advance(self, colony: Colony, seconds: float) -> None:
        """Stop at every timer on the way."""
        end = self.now + seconds
        await colony.wait_idle()
        while (due := colony.next_due) is not None and due <= end:
            self.now = max(self.now, due)
            await colony.wait_idle()
        self.now = max(self.now, end)
