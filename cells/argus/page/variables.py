"""Keeping the values of `${VAR}` off the page. A receipt has a param's value as its cell saw it. No I/O."""

from collections.abc import Sequence

from msgspec.structs import replace

from cells.argus.messages import Change
from cells.argus.receipts.chain import Link
from cells.words import literal
from colony.views import GraphView

HIDDEN = "(hidden)"


def has_variable(graph: GraphView, cell: str, param: str) -> bool:
    return any(node.path == cell and "${" in str(node.params.get(param)) for node in graph.nodes)


def is_hidden(graph: GraphView, change: Change) -> bool:
    return isinstance(change.new, str) and has_variable(graph, change.cell, change.param)


def shown_text(graph: GraphView, changes: Sequence[Change], text: str) -> str:
    for value in (y for x in changes if is_hidden(graph, x) for y in (x.old, x.new) if y):
        text = text.replace(literal(value), HIDDEN).replace(str(value), HIDDEN)
    return text


def shown_receipt(graph: GraphView, receipt: Link) -> Link:
    changes = receipt.changes
    if not any(is_hidden(graph, x) for x in changes):
        return receipt
    first, *also = (replace(x, old=HIDDEN, new=HIDDEN) if is_hidden(graph, x) else x for x in changes)
    detail, rehearsal = (shown_text(graph, changes, x) for x in (receipt.detail, receipt.rehearsal))
    return replace(receipt, change=first, also=also, detail=detail, rehearsal=rehearsal)
