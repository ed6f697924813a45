import math

from cells.watch.archive.cell import Archive
from cells.watch.archive.messages import Gauges, Search
from cells.watch.replay.player import Player
from tests.cells.watch.rig import EPOCH, stamped


async def test_a_replays_archive_has_all_that_was_read_and_nothing_of_the_future(tmp_path):
    log, table, looks = tmp_path / "app.log", tmp_path / "load.csv", []
    texts = [stamped(60 * n, f"app[1]: tick {n}{' ERROR failed' * (n % 70 == 5)}") for n in range(300)]
    log.write_text("\n".join(texts))
    table.write_text("timestamp,value\n" + "".join(f"{EPOCH + 60 * n:.0f},{n}\n" for n in range(300)))

    class Looking(Player):
        async def _listen(self, colony):
            archive = colony.ref("/archive", Archive)
            [line, *_] = await archive.ask(Archive.search, Search("tick", 0, math.inf))
            [gauge] = await archive.ask(Archive.gauges, Gauges(self._now, "load"))
            looks.append((self._now, line.at, gauge.at))
            await super()._listen(colony)

    await Looking([str(table), str(log)], {}, lambda event: None).play()
    last = EPOCH + 299 * 60
    assert len(looks) >= 2 and looks[0][0] < last
    assert all(min(now - 60, last) <= at <= now for now, *times in looks for at in times)
