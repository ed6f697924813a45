"""The items in the council's two queues: flags to judge, and causes to look for. No I/O."""

from msgspec import Struct

from cells.alerts.messages import Flag, weight

MAX_READ = 4


class CouncilCase(Struct):
    """The flags of one incident that wait for a sitting."""

    key: str
    flags: list[Flag] = []
    """The `MAX_READ` most severe flags, most severe first."""
    count: int = 0
    unread: int = 0
    """How many distinct flags did not fit in `flags`. No seat will see them."""
    routine: bool = False
    """The patrol found it. It is investigated, and goes to the digest."""

    def add(self, flag: Flag) -> None:
        self.count += 1
        if all(each.summary != flag.summary for each in self.flags):
            self.flags = sorted([*self.flags, flag], key=weight, reverse=True)
            self.unread += len(self.flags[MAX_READ:])
            del self.flags[MAX_READ:]


class Inquiry(Struct):
    """A finding that waits for the seats to look for its cause."""

    name: str
    flag: Flag
    routine: bool = False
    tries: int = 0
