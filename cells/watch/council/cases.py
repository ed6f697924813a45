"""What a sitting is about. No I/O."""

from msgspec import Struct

from cells.alerts.messages import Flag, weight

MAX_READ = 4


class Case(Struct):
    """The flags of one incident that wait for a sitting."""

    key: str
    flags: list[Flag] = []
    """The gravest, gravest first."""
    count: int = 0
    unread: int = 0
    """Those that differ from the flags kept, and that no seat will see."""
    routine: bool = False
    """The patrol found it. It is looked into, and goes to the digest."""

    def add(self, flag: Flag) -> None:
        self.count += 1
        if all(each.summary != flag.summary for each in self.flags):
            self.flags = sorted([*self.flags, flag], key=weight, reverse=True)
            self.unread += len(self.flags[MAX_READ:])
            del self.flags[MAX_READ:]


class Inquiry(Struct):
    """A finding whose cause the seats have yet to go over."""

    name: str
    flag: Flag
    routine: bool = False
    tries: int = 0
