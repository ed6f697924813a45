"""Language models in this process, in a child or behind an endpoint, usable with or without a colony."""

from colony.llm.capacity.budget import gpu_budget
from colony.llm.errors import BadAnswer, InvalidValue, ModelError, TooLong
from colony.llm.load import open_model
from colony.llm.model import Model, TextStream
from colony.llm.model_files import cache_folder, has_llama
from colony.llm.model_files import find as find_model
from colony.llm.request import ChatMessage, FunctionCall, Reply, Usage
from colony.llm.spec import Footprint, ModelSpec
from colony.llm.tools import ToolCall

__all__ = [
    "BadAnswer",
    "ChatMessage",
    "Footprint",
    "FunctionCall",
    "InvalidValue",
    "Model",
    "ModelError",
    "ModelSpec",
    "Reply",
    "TextStream",
    "TooLong",
    "ToolCall",
    "Usage",
    "cache_folder",
    "find_model",
    "gpu_budget",
    "has_llama",
    "open_model",
]
