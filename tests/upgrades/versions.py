"""Versions of one app, each loaded as a process of its own would load it."""

import re
import sys
from textwrap import dedent
from types import ModuleType

from colony import Cell, message_types

DAY = 86400
_HEAD = """
from datetime import *
from typing import Any
import anyio, msgspec
from colony import *
calls = []
"""


def load(source, **renames):
    """Return the module `app`. Each keyword renames a class, and gives it its `renamed_from`."""
    source = dedent(source)
    for old, new in renames.items():
        source = re.sub(rf"(?<!['\"])\b{old}\b", new, source)
        source = re.sub(rf"(class {new}\(.*\):\n)", rf"\1    renamed_from = ({old!r},)\n", source)
    for classes in message_types.known_classes, message_types.renamed_classes:
        for key in [key for key, cls in classes.items() if cls.__module__ == "app"]:
            del classes[key]
    app = sys.modules["app"] = ModuleType("app")
    exec(_HEAD + source, vars(app))
    app.cells = [
        x for x in vars(app).values() if isinstance(x, type) and issubclass(x, Cell) and x is not Cell
    ]
    return app


async def settled(colony):
    await colony.wait_idle()
    await colony.flush()
    return colony.ledger


async def types(colony):
    return {node.path: node.type for node in (await (await settled(colony)).graph()).nodes}
