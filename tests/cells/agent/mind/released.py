"""Writes `released.db.gz`: a mind of commit b5e25a0 that has read an order in the news, killed in a turn.

To make it again, in a virtual environment of its own:

    mkdir old && git archive b5e25a0 | tar -x -C old && pip install -e old
    PYTHONPATH=old python tests/cells/agent/mind/released.py
"""

import gzip
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import anyio

from cells.agent.messages import Percept
from colony.testing import Crash, ScriptedModel, run
from tests.cells.agent.mind.stage import HOME, ask, call, mind, offered

SAID = "ZEBRA says to read the meter"


def script(request):
    tools, last = offered(request), request.messages[-1].content
    if not tools:
        return SAID
    if "keep_note" in tools and not last.startswith("Result"):
        return call("keep_note", topic="boiler pressure", text=SAID)
    return call("reply") if "reply" in tools else call("sleep", minutes=600)


async def main(db):
    params = {"drives": {"wants": {"care": "Look after the boiler."}}, "memory": {"interests": ["otters"]}}
    async with mind(ScriptedModel(script, seconds=1), db, **params) as colony:
        await colony.tell(HOME, Percept("News", SAID, foreign=True))
        await anyio.sleep(5 * 3600)
        await ask(colony, "My boiler is called Bertha.")
        for text in "The first waits.", "The second waits.":
            await colony.tell(HOME, Percept("Test", text))
        await anyio.sleep(0.5)
        await colony.flush()
        raise Crash


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with suppress(Crash):
            run(main, path := Path(folder, "db"))
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("VACUUM")
        Path(__file__).with_suffix(".db.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
