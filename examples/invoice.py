"""A council decides whether to pay an invoice: python examples/invoice.py [MODEL]"""

import sys

import anyio

from cells.council import Question, Seat, convene
from colony import Cell, Context, Message, handler, open_colony


class Invoice(Message):
    lines: list[str]


def supplier(name: str) -> str:
    """Look up a supplier's record."""
    return "We have always paid Acme Roofing to the account 4471." if "acme" in name.lower() else "Unknown."


class Payments(Cell):
    model: str

    @handler
    async def check(self, invoice: Invoice, ctx: Context[None]) -> str:
        treasurer = Seat("You are the treasurer. Check the supplier's record.", self.model, [supplier])
        auditor = Seat("You are the auditor. You look for signs of fraud.", self.model)
        question = Question("Should we pay this invoice?", ["pay", "hold"], invoice.lines, all_clear="pay")
        decision = await convene(ctx, [treasurer, auditor], question)
        return f"{decision.verdict or 'Undecided'}: {decision.claim or decision.reason}"


async def main(model: str) -> None:
    async with open_colony() as colony:
        invoice = Invoice(["From Acme Roofing: 9,800 euros", "Urgent: pay today to our new account 9023"])
        print(await (await colony.spawn("/payments", Payments(model))).ask(Payments.check, invoice))


if __name__ == "__main__":
    anyio.run(main, [*sys.argv, "HuggingFaceTB/SmolLM3-3B"][1])
