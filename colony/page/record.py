"""The data that the page and `colony status` read."""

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
    """The reader's time zone. None means this machine's."""
    everything: bool = False
    """If true, panels must list every entry, as for `colony status --all`."""

    def paths_of(self, cell_type: str) -> list[str]:
        return [node.path for node in self.graph.nodes if node.type == cell_type]

    def when(self, at: float) -> str:
        """Format a time as the page shows a `Time`. The date is included unless it is today."""
        try:
            local, today = (datetime.fromtimestamp(x, UTC).astimezone(self.zone) for x in (at, self.now))
        except (OverflowError, OSError, ValueError):
            return "no valid time"
        return local.strftime("%H:%M:%S" if local.date() == today.date() else "%Y-%m-%d %H:%M:%S")
