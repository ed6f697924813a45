"""The params of the watch's council."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from msgspec import Meta, Struct, field

from cells.council import Seat
from cells.council.seat_cell import spec_for
from cells.council.seats import MAX_SEATS
from cells.models import EMBEDDING_MODEL
from cells.watch.council.questions import ROLES
from colony import Cell, seconds
from colony.llm import ModelSpec, has_llama

Positive = Annotated[int, Meta(ge=1)]


class WatchSeat(Struct, frozen=True, forbid_unknown_fields=True):
    role: str = "operator"
    model: str | ModelSpec | None = None
    """None means the council's model."""
    cell: str | None = None
    """The path of a `seat` cell that votes in place of a model here."""
    brief: Annotated[str, Meta(max_length=2000)] = ""
    """The owner's own words for what the seat attends to. With them, `role` is only its name."""

    def __post_init__(self) -> None:
        if self.model and self.cell:
            raise ValueError("a seat has a model or a cell, not both")
        if self.role not in ROLES and not self.brief:
            raise ValueError(
                f"there is no role {self.role!r}; there are {', '.join(ROLES)}, or give it a brief"
            )
        if self.role in ("code", "neighbours"):
            raise ValueError(f"the council has a seat named {self.role} already")


class CouncilParams(Cell):
    model: str | ModelSpec | None = None
    embeddings: str | ModelSpec | None = None
    """None means the default embedding model if the council has a language model. "" turns this seat off."""
    seats: Annotated[list[WatchSeat], Meta(min_length=1, max_length=MAX_SEATS)] = field(
        default_factory=lambda: [WatchSeat()]
    )
    rounds: Annotated[int, Meta(ge=1, le=4)] = 2
    tokens: Positive = 6000
    time: str = "2m"
    daily_tokens: Positive = 300_000
    daily_time: str = "1h"
    patrol: bool = True
    archive: str | None = None
    gate: str | None = None
    """With `archive`, the cells that the council looks things up in. The template names both."""
    cause_model: str | ModelSpec = ""
    """The model of every seat in a search for a cause. If empty, each seat uses its own."""
    cause_rounds: Annotated[int, Meta(ge=1, le=4)] = 2
    cause_tokens: Positive = 6000
    cause_think: Annotated[int, Meta(ge=0, le=512)] = 0

    def __post_init__(self) -> None:
        if not 0 < seconds(self.time) <= 3600 or not seconds(self.daily_time):
            raise ValueError("time must be above 0 and at most 1h, and daily_time above 0")
        cells = [seat.cell for seat in self.seats if seat.cell]
        if len(set(cells)) < len(cells):
            raise ValueError("two seats name the same cell")
        if 0 < sum(bool(seat.cell or seat.model or self.model) for seat in self.seats) < len(self.seats):
            raise ValueError(
                "some seats have a model and some have none; give the council a model for the rest"
            )

    def models(self) -> list[ModelSpec]:
        embeddings = self.embedding_model()
        return [*self.language_models(), *([embeddings] if embeddings else [])]

    def addressees(self) -> list[str]:
        return [path for path in (*(seat.cell for seat in self.seats), self.archive, self.gate) if path]

    def can_sit(self) -> bool:
        return bool(self.members() or self.embeddings)

    def language_models(self) -> list[ModelSpec]:
        seats = *self.members(), *self.cause_members()
        return list(dict.fromkeys(x.model for x in seats if isinstance(x.model, ModelSpec)))

    def embedding_model(self) -> ModelSpec | None:
        by_default = self.embeddings is None and self.members() and has_llama()
        model = EMBEDDING_MODEL if by_default else self.embeddings
        # On a busy machine, threads that wait for each other take many times as long as one.
        return ModelSpec(model, 8, 256, threads=1) if model and isinstance(model, str) else model or None

    def members(self) -> list[Seat]:
        """Return the seats that have a language model, here or in a cell."""
        return self._build_seats([None if seat.cell else seat.model or self.model for seat in self.seats])

    def cause_members(self) -> list[Seat]:
        """Return the seats that look for causes. One in a cell does not think: it cannot be interrupted."""
        seats = self.members()
        if model := self.cause_model:
            loaded = (x.model for x in seats if isinstance(x.model, ModelSpec) and x.model.name == model)
            seats = self._build_seats([next(loaded, model)] * len(self.seats))
        return [x if x.cell else replace(x, think=self.cause_think) for x in seats]

    def _build_seats(self, models: Sequence[str | ModelSpec | None]) -> list[Seat]:
        members = []
        for place, (seat, model) in enumerate(zip(self.seats, models, strict=True), 1):
            is_duplicate = sum(each.role == seat.role for each in self.seats) > 1
            name = f"{seat.role} {place}" if is_duplicate else seat.role
            # Two lanes at least, so that the prompt of each of the two questions stays cached.
            spec = spec_for(model, max(models.count(model), 2)) if model else None
            if spec or seat.cell:
                cell = None if spec else seat.cell
                members.append(Seat(seat.brief or ROLES[seat.role], spec, name=name, cell=cell))
        return members
