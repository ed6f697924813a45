"""A shop beside a watch. Each order makes a trace of five hops, one of them to a keyed cell."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path

from colony import Cell, Colony, Context, Message, State, handler, open_colony

HOPS_AN_ORDER = 5
CUSTOMERS = 5000
RARE_TEXT = "Zerbrechlich, für Ærø"
FIRST_ORDER = 7_000_000
"""It alone has `RARE_TEXT`."""

_ORDERS_IN_FLIGHT = 500
_QUOTA = 1 << 40
_NOTES = "leave it at the door", "ring twice", "a gift, so no invoice", "call before delivery"


class Order(Message):
    number: int
    customer: str
    amount: float
    note: str
    refund: bool


class Refund(Message):
    """No edge takes it, so it becomes a dead letter."""

    number: int
    customer: str


class Count(State):
    orders: int = 0


class Station(Cell):
    emits = (Order,)

    @handler
    async def take(self, order: Order, ctx: Context[Count]) -> None:
        ctx.state.orders += 1
        ctx.emit(order)


class Customer(Station):
    keyed_by = "customer"


class Billing(Cell):
    emits = (Order, Refund)

    @handler
    async def take(self, order: Order, ctx: Context[None]) -> None:
        ctx.emit(Refund(order.number, order.customer) if order.refund else order)


class Mailer(Cell):
    @handler
    async def take(self, order: Order, ctx: Context[Count]) -> None:
        ctx.state.orders += 1


_QUIET_WATCH = {
    "journal": {"enabled": False},
    "logs": {"paths": []},
    "console": {"enabled": False},
    "machine": {"memory": False, "disks": [], "gpu": False},
}
_ROOT = {
    "cells": {
        "watch": {"template": "watch", "params": _QUIET_WATCH},
        "intake": {"type": "Station"},
        "customer": {"type": "Customer"},
        "stock": {"type": "Station"},
        "billing": {"type": "Billing"},
        "mailer": {"type": "Mailer"},
    },
    "edges": [
        {"from": "intake", "to": "customer"},
        {"from": "customer", "to": "stock"},
        {"from": "stock", "to": "billing"},
        {"from": "billing", "to": "mailer", "condition": "hop.route == 'Order'"},
    ],
}


def open_shop(path: Path) -> AbstractAsyncContextManager[Colony]:
    return open_colony(path, root=_ROOT, cells=[Station, Customer, Billing, Mailer], quota=_QUOTA)


async def place_orders(colony: Colony, first: int, count: int, *, refunds: bool) -> None:
    """With `refunds` every other order ends in a dead letter, which is a tenth of the hops."""
    for number in range(first, first + count):
        note = RARE_TEXT if number == FIRST_ORDER else _NOTES[number % len(_NOTES)]
        refund = refunds and number % 2 == 0
        await colony.tell(
            "/intake", Order(number, f"c{number % CUSTOMERS}", number % 9973 / 100, note, refund)
        )
        if number % _ORDERS_IN_FLIGHT == 0:
            await colony.wait_idle()
    await colony.wait_idle()
