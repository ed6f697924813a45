"""What the ledger's queries return. Times are seconds since the epoch."""

from typing import Any, Literal

from msgspec import Struct, field

from colony.graph import Edge
from colony.messages import Envelope


class NodeView(Struct, frozen=True, omit_defaults=True):
    path: str
    type: str
    params: dict[str, Any]
    tuned: dict[str, Any] = {}
    """The tuned values that override tunable params."""


class EdgeView(Struct, frozen=True, omit_defaults=True):
    source: str = field(name="from")
    target: str = field(name="to")
    condition: str | None = None
    modifier: dict[str, Any] | None = None
    default: bool = False

    @classmethod
    def of(cls, edge: Edge) -> "EdgeView":
        modifier = None
        if m := edge.modifier:
            parts = {
                "set_hop": dict(m.set_hop),
                "set_context": dict(m.set_context),
                "compute_hop": dict(m.compute_hop),
                "compute_context": dict(m.compute_context),
                "delete_hop": list(m.delete_hop),
                "delete_context": list(m.delete_context),
            }
            modifier = {name: part for name, part in parts.items() if part}
        return cls(edge.source, edge.target, edge.condition, modifier, edge.default)


class GraphView(Struct, frozen=True):
    revision: int
    nodes: list[NodeView]
    edges: list[EdgeView]


class Hop(Struct):
    """One envelope of a trace, and what became of it."""

    envelope: Envelope
    at: float
    body: Any
    outcome: Literal["waiting", "handled", "dead", "dropped"] = "waiting"
    seconds: float | None = None
    """How long its turn took."""
    code: str | None = None
    """The dead letter's code."""


class StepView(Struct, frozen=True):
    """Something that a message's turns have done."""

    kind: Literal["step", "ask", "model", "wait", "setback", "times", "sent"]
    name: str
    """A step's name, a model's name, or the type of the message that was asked or waited for."""
    status: Literal["started", "failed", "done"]


class DeadLetter(Struct, frozen=True):
    id: int
    """Its envelope's id."""
    at: float
    code: str
    detail: str
    envelope: Envelope
    body: Any
    steps: tuple[StepView, ...] = ()


class DeadLetterFilter(Struct, frozen=True, kw_only=True):
    """Selects dead letters. A field that is left out matches all."""

    cell: str | None = None
    """The path of a cell, or of a hive above it. A message with no target is matched by its sender."""
    code: str | None = None
    type: str | None = None
    """The message's type name."""
    since: float | None = None


class Retried(Struct, frozen=True):
    """The result of retrying dead letters."""

    count: int
    """How many are in a mailbox again."""
    left: int = 0
    """How many still have no target, and stay dead letters."""
    causes: tuple[str, ...] = ()
    """Why, for the first few."""


class HeldMessage(Struct, frozen=True):
    """A message that waits for a retry, or that its cell is stuck on."""

    id: int
    path: str
    type: str
    attempts: int
    cause: str
    next_attempt: float | None
    stuck_since: float | None
    waiting: int
    """The number of messages that wait for its cell, or for its key, including this one."""
    key: str = ""


class Wait(Struct, frozen=True):
    """A message whose turn waits."""

    id: int
    path: str
    key: str
    type: str
    waits_for: str
    until: float | None


class MailCount(Struct, frozen=True):
    """The messages that one cell has yet to handle."""

    total: int
    waits: int
    """The messages whose turns are in a wait."""
    with_waits: int
    """`waits`, plus the other messages of the same keys."""


class KeyView(Struct, frozen=True):
    """What is stored for one key of a keyed cell."""

    key: str
    state: Any
    """As plain data, or None if no turn has changed it."""
    rows: dict[str, int]
    """The number of rows in each table."""
    mail: int
    awaited: int
    """The messages that are kept for its waits."""
    timers: int
    waits: list[Wait]


class Score(Struct, frozen=True):
    count: int
    mean: float
    low: float = 0.0
    high: float = 0.0
    variance: float = 0.0


class ModelUse(Struct, frozen=True):
    calls: int
    seconds: float
    prompt_tokens: int
    output_tokens: int


class Stats(Struct, frozen=True):
    """One cell's work in a window of time. The mean and the percentiles are of its turns' seconds."""

    turns: int
    failures: int
    dead_letters: int
    mean: float | None
    p50: float | None
    p95: float | None
    p99: float | None
    model_calls: int
    model_seconds: float
    prompt_tokens: int
    output_tokens: int
    scores: dict[str, Score]
    """What the cell reported with `ctx.score`, by name."""
    pruned: bool = False
    """Part of the window was deleted to stay under the quota."""
    response_mean: float | None = None
    response_p95: float | None = None
    """Of the time from a message's sending to the end of its turn, including its wait in the mailbox."""
    histogram: dict[float, int] = {}
    """The number of turns by upper bound in seconds, in steps of 1%. Two windows' histograms can be added."""
    response_histogram: dict[float, int] = {}
    models: dict[str, ModelUse] = {}
    """The calls and tokens above, by the model's name."""
    failed_messages: int = 0
    """The messages that had a failure or became a dead letter, each counted once."""


class Totals(Struct, frozen=True):
    revision: int
    envelopes: int
    """How many have ever been sent."""
    waiting: int
    dead_letters: int
    """How many there are now."""
    mutations: int
    bytes: int
    """The size of the database, without its write-ahead log."""
    dead_letters_lost: int = 0
    """How many have ever been deleted to stay under the quota."""


class MutationRecord(Struct, frozen=True):
    """One submission to the door."""

    id: int
    at: float
    requester: str
    digest: str
    outcome: Literal["committed", "rejected"]
    revision: int
    error_code: str | None
    details: list[dict[str, Any]]
    body: str


def format_address(path: str, key: str) -> str:
    """Format a cell's path, and its key if it has one, for display."""
    return f"{path}[{key!r}]" if key else path
