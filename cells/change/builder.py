"""The `builder` cell: a model drafts a manifest from a request in plain words."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

import anyio
import msgspec
from msgspec import Meta

from cells.change import builder_prompt
from cells.change.builder_steps import diff_of, schema_of
from cells.change.messages import Draft, Submission, Wish
from colony import Cell, Context, Supervision, Undeliverable, handler, seconds
from colony.llm import ChatMessage, ModelError, ModelSpec
from colony.views import NodeView, Offer

MAX_WISH_CHARACTERS = 4000
MAX_NODES = 200
_PROMPT_TOKENS = 3296  # The catalogue, with that many nodes and that long a wish.
_LONGEST_LANE = 8192  # Even small models are trained on this context length.


class Builder(Cell):
    """Drafts a manifest from a wish, with a model held to the catalogue. It changes nothing."""

    model: ModelSpec | str
    scope: str = "/"
    """The hive that drafts are for."""
    templates: tuple[str, ...] | None = None
    """What it may add. The default is all that is not guarded and does not touch the host."""
    attempts: Annotated[int, Meta(ge=1, le=10)] = 3
    max_tokens: Annotated[int, Meta(ge=16)] = 400
    """For each attempt."""
    timeout: str = "5m"
    """For all the attempts together."""
    submits: bool = False
    """Emit each draft that passes as a Submission."""

    emits = (Submission,)
    supervision = Supervision(timeout=math.inf, stuck_after=3600)  # Its own `timeout` ends a turn.
    touches_host = True

    def __post_init__(self) -> None:
        seconds(self.timeout)
        if not self.scope.startswith("/"):
            raise ValueError(f"scope is a hive's path, such as /sandbox; not {self.scope!r}")

    def models(self) -> Sequence[ModelSpec]:
        # A repair quotes the last answer.
        lane = min(_PROMPT_TOKENS + 2 * max(self.max_tokens, 400), _LONGEST_LANE)
        return (ModelSpec(self.model, 1, lane) if isinstance(self.model, str) else self.model,)

    @handler
    async def draft(self, wish: Wish, ctx: Context[None]) -> Draft:
        draft = await self._draft(wish.text.strip(), ctx)
        if self.submits and draft.manifest is not None:
            ctx.emit(Submission.of(draft.manifest))
        if ctx.sender:
            with suppress(Undeliverable):  # The sender does not handle `Draft`.
                ctx.tell(ctx.sender, draft)
        return draft

    async def _draft(self, wish: str, ctx: Context[None]) -> Draft:
        graph, inside = await ctx.graph(), self.scope.rstrip("/") + "/"
        nodes = {x.path.removeprefix(inside): x for x in graph.nodes if x.path.startswith(inside)}
        catalog = ctx.catalog().offers
        guarded = {offer.name for offer in catalog if offer.guarded}
        nodes = {
            name: node for name, node in nodes.items() if node.type not in guarded and node.path != ctx.path
        }
        offers = [offer for offer in catalog if self._may_add(offer)]
        if why := self._why_impossible(wish, offers, nodes):
            return Draft(None, 0, faults=(why,))
        messages, draft = builder_prompt.initial_messages(wish, offers, nodes), Draft(None, 0)
        repairs: list[ChatMessage] = []
        with anyio.move_on_after(seconds(self.timeout)):
            for attempt in range(1, self.attempts + 1):
                try:
                    answer = await self._generate(
                        [*messages, *repairs], schema_of(offers, nodes), attempt, ctx
                    )
                    manifest = json.dumps({"scope": self.scope, "diff": diff_of(answer["steps"], nodes)})
                except ModelError as error:
                    draft = Draft(None, attempt, faults=(f"the model gave no usable answer: {error}",))
                    continue
                receipt = (await ctx.preview(manifest)).receipt
                if receipt.changes:
                    return Draft(manifest, attempt, receipt.changes)
                faults = tuple(each["message"] for each in receipt.details) or ("these steps change nothing",)
                draft, repairs = (
                    Draft(None, attempt, faults=faults),
                    builder_prompt.repair(msgspec.json.encode(answer).decode(), faults),
                )
            return draft
        return Draft(None, draft.attempts, faults=(f"the timeout of {self.timeout} ran out", *draft.faults))

    def _may_add(self, offer: Offer) -> bool:
        wanted = not offer.touches_host if self.templates is None else offer.name in self.templates
        return wanted and not offer.guarded

    def _why_impossible(
        self, wish: str, offers: Sequence[Offer], nodes: Mapping[str, NodeView]
    ) -> str | None:
        if not 0 < len(wish) <= MAX_WISH_CHARACTERS:
            return f"a wish has 1 to {MAX_WISH_CHARACTERS:,} characters"
        if len(nodes) > MAX_NODES:
            return f"{self.scope} has {len(nodes):,} nodes, and a builder's scope may have {MAX_NODES}"
        if missing := set(self.templates or ()) - {offer.name for offer in offers}:
            return f"templates names {min(missing)!r}, which is guarded or not in `colony catalog`"
        return None

    async def _generate(
        self, messages: Sequence[ChatMessage], schema: dict[str, Any], attempt: int, ctx: Context[None]
    ) -> Any:
        # A small model that is told its mistake tends to repeat it, unless it is sampled.
        model, temperature = ctx.model(self.models()[0]), 0.0 if attempt == 1 else 0.7
        reply = await model.answer(
            messages,
            schema,
            lane="draft",
            show_schema=False,
            max_tokens=self.max_tokens,
            temperature=temperature,
            seed=attempt,
        )
        return reply.value
