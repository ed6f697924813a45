import pytest

from cells.alerts.gate.store import INCIDENTS
from cells.watch.archive.cell import Archive
from cells.watch.archive.messages import Search
from colony.testing import ScriptedModel, simulate
from tests.ledger import busy
from tests.ledger.test_stored import busy_file, services  # noqa: F401

# httpx leaves a generator open when Telegram's long poll is cut off, and trio warns of it.
pytestmark = pytest.mark.filterwarnings("ignore:Async generator 'http:ResourceWarning")


async def test_the_released_watch_gains_the_archive_and_keeps_its_incidents(busy_file, mock_clock):  # noqa: F811
    model = ScriptedModel(["because"])
    async with simulate(busy_file, root=busy._ROOT, cells=busy.CELLS, model=model) as colony:
        assert await colony.ref("/watch/archive", Archive).ask(Archive.search, Search("x", 0, 1e10)) == []
        await colony.flush()
        edges = {(each.source, each.target) for each in (await colony.ledger.graph()).edges}
        assert ("/watch/logs", "/watch/archive") in edges
        assert len(await colony.ledger.scan("/watch/gate", INCIDENTS)) == 2
