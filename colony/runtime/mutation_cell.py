"""The address `/colony/mutations`. It is a cell, so a proposal is a turn and takes effect exactly once."""

from colony import paths
from colony.cell import Cell, handler
from colony.graph import Node
from colony.receipts import Proposal, Receipt
from colony.runtime.context import Context

DOOR_NODE = Node(-1, paths.DOOR, "door", handles=frozenset({Proposal.__name__}), guarded=True)


class MutationCell(Cell):
    @handler
    async def propose(self, proposal: Proposal, ctx: Context[None]) -> Receipt:
        return await ctx._turn.services.door().propose(proposal, ctx.sender or "")
