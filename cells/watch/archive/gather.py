"""All that code can say about a flag."""

from cells.alerts.messages import Flag
from cells.watch.archive import lookup
from cells.watch.archive.messages import Gathered, NewBefore, Suspect
from cells.watch.archive.store import Store


async def gather(store: Store, flag: Flag) -> Gathered:
    new = await lookup.new_before(store, NewBefore(flag.at - 1, 6 * 3600, flag.host))
    return Gathered(new[-6:], [Suspect(each, -1.0) for each in new[::-1][:6]], 1)
