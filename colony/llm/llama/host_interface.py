"""The interface of a host, which runs one model file for the whole process, in it or in a child."""

from concurrent.futures import Future
from typing import Any, Literal, NamedTuple, Protocol

from colony.llm.request import CompletionRequest, OnText
from colony.llm.spec import ModelSpec


class HostCommand(NamedTuple):
    user: int
    """A number for each `open_model`."""
    spec: ModelSpec
    what: CompletionRequest | Literal["open", "leave"]
    """A request gives a `Completion`, and "open" a `Footprint`. Either loads what is not yet loaded."""
    began: float = 0.0


class Host(Protocol):
    """Thread-safe, since models in different event loops share one host."""

    def send(self, command: HostCommand, future: Future[Any], on_text: OnText | None = None) -> None:
        """Run commands in the order sent. Cancelling the future drops a request."""

    def close(self) -> Future[None]:
        """Interrupt the running work, save the lanes and free everything. Send nothing after this."""
