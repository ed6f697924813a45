"""Writes `released.db.gz`: a watch of commit b5e25a0, killed in a sitting that waits for a seat in a cell.

To make it again, with that commit installed in the folder `old`:

    PYTHONPATH=old python tests/cells/watch/council/released.py
"""

import gzip
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import anyio

from cells.alerts.messages import Flag, Quote
from colony.testing import EPOCH, Crash, ScriptedModel, run, simulate

PARAMS = {
    "logs": {"paths": []},
    "journal": {"enabled": False},
    "machine": {"memory": False, "disks": [], "gpu": False},
    "console": {"enabled": False},
    "council": {"model": "scripted", "seats": [{"role": "operator"}, {"role": "skeptic", "cell": "/seat"}]},
}
ROOT = {
    "cells": {
        "watch": {"template": "watch", "params": PARAMS},
        "seat": {"type": "seat", "params": {"model": "scripted"}},
    }
}


def script(request):
    if not request.options:
        return {"line": 7, "reason": "it says so"}
    grave = any(x in request.messages[-1].content for x in ("damaged", "unrecovered", "giving up"))
    return dict(zip(request.options, (1 if grave else -1, 0), strict=True))


async def main(db):
    async with simulate(db, root=ROOT, model=ScriptedModel(script, seconds=1)) as colony:
        for name, wait in ("judged", 600), ("heard", 2.5), ("queued", 0):
            said, now = f"{name}: the index is damaged", EPOCH + anyio.current_time()
            flag = Flag("log", 7, now, "new_error", name, "warning", f"box/{name}", said, [Quote(7, said)])
            for cell in "gate", "council":
                await colony.tell(f"/watch/{cell}", flag)
            await anyio.sleep(wait)
        await colony.flush()
        raise Crash


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with suppress(Crash):
            run(main, path := Path(folder, "db"))
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("VACUUM")
        Path(__file__).with_suffix(".db.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
