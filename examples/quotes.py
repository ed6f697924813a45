"""Twenty orders each ask three carriers for a price, and take the best that comes within two seconds.

python examples/quotes.py
"""

import anyio

from colony import Cell, Context, Message, handler, open_colony


class Parcel(Message):
    order: int
    kilos: int


class Carrier(Cell):
    euros_a_kilo: int
    seconds: float

    concurrency = 16  # it has no state, so its turns may run at once
    rate_limit = (600, 60)  # what the carrier's API allows

    @handler
    async def price(self, parcel: Parcel) -> int:
        await anyio.sleep(self.seconds)  # stands for the call of that API
        return self.euros_a_kilo * parcel.kilos


CARRIERS = {"air": Carrier(9, seconds=0.1), "road": Carrier(4, seconds=0.5), "sea": Carrier(1, seconds=2.5)}


class Order(Cell):
    keyed_by = "order"

    @handler
    async def ship(self, parcel: Parcel, ctx: Context[None]) -> str:
        prices = await ctx.ask_all(CARRIERS, Carrier.price, parcel, timeout=2)
        return min(prices, key=prices.__getitem__, default="nobody")


async def main() -> None:
    async with open_colony() as colony, anyio.create_task_group() as customers:
        for name, carrier in CARRIERS.items():
            await colony.spawn(name, carrier)
        orders = await colony.spawn("/orders", Order())

        async def ship(order: int) -> None:
            print(f"order {order} goes by {await orders.ask(Order.ship, Parcel(order, kilos=3))}")

        for order in range(20):
            customers.start_soon(ship, order)


if __name__ == "__main__":
    anyio.run(main)
