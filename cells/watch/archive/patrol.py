"""Looking at what nothing flagged."""

from cells.alerts.messages import Flag
from cells.watch.archive.store import Store


async def patrol(store: Store, at: float) -> list[Flag]:
    return []
