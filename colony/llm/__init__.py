"""Language models in this process, usable with or without a colony."""

from colony.llm.model import ChatMessage, Footprint, Model, ModelError, ModelSpec, Reply, Usage

__all__ = ["ChatMessage", "Footprint", "Model", "ModelError", "ModelSpec", "Reply", "Usage"]
