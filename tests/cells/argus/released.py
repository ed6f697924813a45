"""Writes released.db.gz: an argus of 0.1.0 that has kept one change, and is stopped in the trial of another.

Run it from the project's root, with an installation of commit b5e25a0 first on PYTHONPATH.
"""

import gzip
import runpy
import tempfile
from pathlib import Path

from colony.testing import run

HERE = Path(__file__).parent


async def main(db):
    rig = runpy.run_path(str(HERE / "rig.py"))
    script = [rig["change"](), rig["change"](25, revert_to=50)]
    async with rig["rig"](script, db=db) as argus:
        await argus.begin()
        await argus.after(2 * rig["WINDOW"])
        await argus.tick()
        await argus.after(rig["WINDOW"] / 4)
        await argus.until_effort(25)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run(main, db := Path(folder) / "colony.db")
        (HERE / "released.db.gz").write_bytes(gzip.compress(db.read_bytes(), mtime=0))
