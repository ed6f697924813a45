"""What the page and `colony status` are made from."""

from datetime import UTC, datetime, tzinfo

from msgspec import Struct

from colony.admin import ColonyHealth
from colony.ledger.queries import Ledger
from colony.ledger.views import GraphView


class Record(Struct, frozen=True):
    """What an extension may read."""

    ledger: Ledger
    graph: GraphView
    now: float
    health: ColonyHealth | None = None
    """None if the colony is not running, or does not answer."""
    zone: tzinfo | None = None
    """The reader's. None is this machine's."""
    everything: bool = False
    """A panel is to leave nothing out, as for `colony status --all`."""

    def paths_of(self, cell_type: str) -> list[str]:
        return [node.path for node in self.graph.nodes if node.type == cell_type]

    def when(self, at: float) -> str:
        """Write a time as a `Time` is shown: with its date, unless that is today's."""
        try:
            local, today = (datetime.fromtimestamp(x, UTC).astimezone(self.zone) for x in (at, self.now))
        except (OverflowError, OSError, ValueError):
            return "no valid time"
        return local.strftime("%H:%M:%S" if local.date() == today.date() else "%Y-%m-%d %H:%M:%S")
