import gzip
from pathlib import Path

import anyio

from cells.argus.receipts.reader import verify
from tests.cells.argus.rig import MINUTE, WINDOW, ending, rig, root


async def test_an_argus_that_the_release_left_in_mid_trial_reverts_and_goes_on(autojump_clock, tmp_path):
    (db := tmp_path / "colony.db").write_bytes(
        gzip.decompress(Path(__file__).with_name("released.db.gz").read_bytes())
    )
    await anyio.sleep(4 * WINDOW)  # To the time after it was written.
    document = root()
    document["cells"]["argus"]["params"]["judge"] = {}
    async with rig(db=db, document=document) as argus:
        assert (ending(await argus.after(MINUTE)), await argus.effort()) == (("reverted", "interrupted"), 50)
        await anyio.sleep(WINDOW)
        assert "1 earlier trial" in (await argus.tick()).detail
        assert ending(await argus.after(WINDOW + 2 * MINUTE)) == ("kept", "improved")
        assert (await verify(argus.colony.ledger, "/argus")).seq == 6
        assert await argus.colony.ledger.dead_letters() == []
