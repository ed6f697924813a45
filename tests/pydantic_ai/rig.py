import asyncio
import selectors

import anyio


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        if not (ready := super().select(0 if timeout is not None else None)):
            self.now += timeout or 0
        return ready


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _JumpingSelector()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now


def run(main, *arguments):
    """As `colony.testing.run`, on asyncio. Its clock does not wait for threads either."""
    return anyio.run(main, *arguments, backend_options={"loop_factory": _VirtualLoop})
