"""Language models in this process, usable with or without a colony."""

from colony.llm.load import open_model
from colony.llm.model import ChatMessage, Footprint, Model, ModelError, ModelSpec, Reply, Usage

__all__ = ["ChatMessage", "Footprint", "Model", "ModelError", "ModelSpec", "Reply", "Usage", "open_model"]
