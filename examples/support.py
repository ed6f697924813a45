"""A support service. A model answers tickets and pays refunds, and a person approves the large ones.

    SHOP_URL=http://localhost:9000 uvicorn examples.support:app --timeout-graceful-shutdown 5

The shop has `GET /orders/ID`, `POST /refunds` with an `Idempotency-Key`, and `POST /approvals`.
Put the routes below behind your own authentication. Without the timeout, uvicorn would not stop while
someone reads the reply to a ticket that waits for its approval.

The operator can decide too: `colony waits --db support.db --approvals` lists the refunds that wait.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated

import httpx
import msgspec
from fastapi import Body, Depends, FastAPI
from fastapi.sse import EventSourceResponse, ServerSentEvent

from colony import Cell, Context, Message, State, Table, Undeliverable, handler, open_colony, step_key
from colony.llm import ChatMessage, ModelSpec
from colony.tools import Approval, ApprovalRequest, Decision, Tool, ToolError, run_tools

MODEL = ModelSpec(os.environ.get("MODEL", "HuggingFaceTB/SmolLM3-3B"), lanes=8)
TOPICS = "refund", "question"
shop = httpx.AsyncClient(base_url=os.environ["SHOP_URL"])


class Ticket(Message):
    customer: str
    id: str
    text: str


class Verdict(Decision):
    customer: str


class History(State):
    messages: list[ChatMessage] = []


class Answer(Message):
    ticket: str
    text: str


ANSWERS = Table("answers", Answer, key="ticket")


async def amount_paid(customer: str, order: int) -> int:
    """Look up what the customer paid for an order, in euros."""
    response = await shop.get(f"/orders/{order}")
    if response.status_code == 404 or response.raise_for_status().json()["customer"] != customer:
        raise ToolError("this customer has no such order")
    return int(response.json()["euros"])


async def refund(customer: str, order: int, euros: int) -> str:
    """Pay back an order, or part of it."""
    if not 0 < euros <= await amount_paid(customer, order):
        raise ToolError("a refund is at least 1 euro, and at most what was paid")
    # While the shop is down this raises, and the ticket waits. The key is the same on every attempt.
    body, once = {"order": order, "euros": euros}, {"Idempotency-Key": step_key()}
    (await shop.post("/refunds", json=body, headers=once)).raise_for_status()
    return "paid"


async def ask_staff(request: ApprovalRequest) -> None:
    (await shop.post("/approvals", json=msgspec.to_builtins(request))).raise_for_status()


class Customer(Cell):
    keyed_by = "customer"
    awaits = (Verdict,)

    def models(self) -> list[ModelSpec]:
        return [MODEL]

    @handler
    async def answer(self, ticket: Ticket, ctx: Context[History]) -> str:
        if earlier := await ctx.table(ANSWERS).get(ticket.id):  # An idempotency key is kept for a week.
            return earlier.text
        asked = ChatMessage("user", ticket.text)
        sort = ChatMessage("system", f"Name the topic of the ticket in one word: {' or '.join(TOPICS)}.")
        scores = (await ctx.model(MODEL).score([sort, asked], TOPICS)).value

        tools = [Tool(partial(amount_paid, ctx.key))]
        if scores["refund"] > scores["question"]:
            large = Approval(Verdict, when=lambda euros: euros > 100, notify=ask_staff)
            tools.append(Tool(partial(refund, ctx.key), large, max_uses=1))
        chat = [
            ChatMessage("system", "You answer for a shop's support. Be brief."),
            *ctx.state.messages,
            asked,
        ]
        done = await run_tools(ctx, MODEL, chat, tools, lane="chat", stream=True)
        ctx.state.messages = [*ctx.state.messages[-8:], asked, ChatMessage("assistant", done.value)]
        ctx.table(ANSWERS).put(Answer(ticket.id, done.value))
        return done.value


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with shop, open_colony("support.db") as colony:
        app.state.colony, app.state.customers = colony, await colony.spawn("/customers", Customer())
        yield


app = FastAPI(lifespan=lifespan)
Text = Annotated[str, Body(min_length=1, max_length=2000)]
Id = Annotated[str, Body(pattern=r"^[\w.@-]{1,100}$")]


async def posted(customer: Id, id: Id, text: Text) -> Ticket:
    return Ticket(customer, id, text)


@app.post("/tickets", status_code=202)
async def webhook(ticket: Annotated[Ticket, Depends(posted)]) -> None:
    """A ticket that is delivered twice is handled once."""
    await app.state.customers.tell(Customer.answer, ticket, idempotency_key=ticket.id)


@app.post("/replies", response_class=EventSourceResponse)
async def reply(ticket: Annotated[Ticket, Depends(posted)]) -> AsyncIterator[ServerSentEvent]:
    """Stream a ticket's reply, whether that is still to come or long written."""
    await webhook(ticket)
    try:
        async with app.state.customers.stream(Customer.answer, ticket, idempotency_key=ticket.id) as stream:
            async for piece in stream:
                yield ServerSentEvent(event="piece", data={"attempt": piece.attempt, "text": piece.value})
            yield ServerSentEvent(event="reply", data=await stream.reply())
    except Undeliverable as error:
        yield ServerSentEvent(event="error", data=error.code)


@app.post("/decisions", status_code=202)
async def decide(customer: Id, request: Text, approved: Annotated[bool, Body()]) -> None:
    verdict = Verdict(customer, request=request, approved=approved)
    await app.state.colony.tell("/customers", verdict, idempotency_key=request)
