import subprocess
import sys

import pytest

OWN = "from colony import Cell\nclass Mine(Cell): ..."
PROGRAM = """
import anyio, colony
async def main():
    async with colony.open_colony(None, root={"cells": {"r": {"type": "relay"}}}): ...
anyio.run(main)
"""


@pytest.mark.parametrize("file", ["cells.py", "cells/__init__.py"])
@pytest.mark.parametrize(
    "arguments",
    [
        ["program.py"],
        ["-P", "-m", "colony.cli", "check", "watch", "--import", "cells"],
        ["-m", "colony.cli", "init"],
    ],
    ids=["library", "import", "command"],
)
def test_a_users_module_called_cells_is_named_as_the_cause(tmp_path, file, arguments):
    (own := tmp_path / file).parent.mkdir(exist_ok=True)
    own.write_text(OWN)
    (tmp_path / "program.py").write_text(PROGRAM)
    done = subprocess.run(
        [sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 1 and "is a module called 'cells', which hides the package" in done.stderr
