"""The prompts for the builder's model. No I/O."""

import json
from collections.abc import Mapping, Sequence

from colony.llm import ChatMessage
from colony.views import NodeView, Offer

_TASK = """You change a graph of cells. Answer each wish with JSON steps, and do only what it asks.
A step is one of: add (a new cell from a template), change (a cell's params), remove, connect, disconnect.
Durations are written like 30s, 5m, 2h. Templates, with their params:"""

_EXAMPLES = (
    (
        "Cells: inbox (relay)\nWish: add a timer called nightly that fires every 24 hours into inbox",
        [
            {"do": "add", "template": "timer", "name": "nightly", "params": {"every": "24h"}},
            {"do": "connect", "from": "nightly", "to": "inbox"},
        ],
    ),
    ("Cells: inbox (relay), spare (relay)\nWish: get rid of spare", [{"do": "remove", "name": "spare"}]),
    (
        "Cells: poll (timer), inbox (relay)\nWish: poll should run every 45 seconds",
        [{"do": "change", "name": "poll", "params": {"every": "45s"}}],
    ),
    (
        "Cells: poll (timer), inbox (relay)\nWish: poll must no longer feed inbox",
        [{"do": "disconnect", "from": "poll", "to": "inbox"}],
    ),
)


def initial_messages(wish: str, offers: Sequence[Offer], nodes: Mapping[str, NodeView]) -> list[ChatMessage]:
    messages = [ChatMessage("system", "\n".join((_TASK, *map(_line, offers))))]
    for asked, steps in _EXAMPLES:
        messages += [ChatMessage("user", asked), ChatMessage("assistant", json.dumps({"steps": steps}))]
    cells = ", ".join(f"{name} ({node.type})" for name, node in nodes.items()) or "none"
    return [*messages, ChatMessage("user", f"Cells: {cells}\nWish: {wish}")]


def repair(answer: str, faults: Sequence[str]) -> list[ChatMessage]:
    feedback = "\n".join(("That was refused:", *faults[:5], "Write all the steps again, corrected."))
    return [ChatMessage("assistant", answer), ChatMessage("user", feedback)]


def _line(offer: Offer) -> str:
    params = ", ".join(offer.params.get("properties", offer.cells))
    takes, gives = (", ".join(x).replace("*", "anything") or "nothing" for x in (offer.handles, offer.emits))
    return f"- {offer.name}({params}): {offer.description} Takes {takes}; sends {gives}."
