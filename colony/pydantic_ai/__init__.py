"""pydantic-ai on colony: a model on its lanes, and an agent whose requests and tool calls are steps."""

import importlib.util

if importlib.util.find_spec("pydantic_ai") is None:
    raise ModuleNotFoundError("colony.pydantic_ai needs its extra: pip install 'colony-cells[pydantic-ai]'")

from colony.pydantic_ai.agent import durable
from colony.pydantic_ai.model import ColonyModel

__all__ = ["ColonyModel", "durable"]
