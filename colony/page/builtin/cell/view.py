"""Build the page of a cell, of one of its keys or parts, or of a hive."""

from colony import paths
from colony.graph import HIVE, Node
from colony.ledger.node_lookup import NoSuchCell
from colony.ledger.views import format_address
from colony.page.builtin.cell import latency_and_failures, mail, params_and_edges, state_and_tables
from colony.page.builtin.cell.viewed_cell import CellQuery, ViewedCell, capped_count, shortened
from colony.page.builtin.formatting import cell_link
from colony.page.builtin.masking import Mask
from colony.page.extension import NotFound
from colony.page.record import Record
from colony.page.values import Badge, Link, Page, Section, Value

_PARTS = {
    "state": state_and_tables.state,
    "tables": state_and_tables.tables,
    "keys": state_and_tables.keys,
    "mail": mail.waiting,
    "kept": mail.kept,
    "timers": mail.timers,
    "failures": latency_and_failures.failures,
}


async def read_page(record: Record, query: CellQuery) -> Page:
    cell = ViewedCell(record, *await _node(record, query.cell), query, Mask())
    params_and_edges.masked_params(cell)  # The mask must learn the secrets before any text is formatted.
    if cell.node.is_hive:
        return _hive(cell)
    if query.key and query.show in ("keys", "failures"):
        raise NotFound(f"{query.show} are listed for the whole cell; remove the key from the URL")
    title = format_address(cell.node.path, shortened(query.key, 200))
    badge, note = await _condition(cell)
    if part := await _part(cell):
        return Page(title, [part], badge, [cell.link(f"Back to {title}"), *note])
    if query.skip:
        raise NotFound("skip needs a part of the cell to page through, such as show=mail")
    sections = await (_key_sections(cell) if query.key else _cell_sections(cell))
    return Page(title, sections, badge, [*note, *await _links(cell)])


async def _node(record: Record, path: str) -> tuple[Node, int | None]:
    if (path := paths.join(paths.ROOT, path)) == paths.DOOR:
        raise NotFound(f"{path} is the door, not a cell; see Mutations for what was sent to it")
    try:
        return await record.ledger.contents.node(path)
    except NoSuchCell as error:
        if path == paths.ROOT:
            return Node(0, paths.ROOT, HIVE), None
        raise NotFound(str(error)) from None


async def _part(cell: ViewedCell) -> Section | None:
    query = cell.query
    if query.table is not None:
        return await (
            state_and_tables.table(cell, query.table)
            if query.row is None
            else state_and_tables.row(cell, query.table, query.row)
        )
    if query.message:
        return await mail.message(cell, query.message)
    if query.show == "params":
        return params_and_edges.params(cell)
    return await _PARTS[query.show](cell) if query.show else None


async def _cell_sections(cell: ViewedCell) -> list[Section]:
    return [
        await mail.waiting(cell),
        await mail.kept(cell),
        await latency_and_failures.failures(cell),
        await state_and_tables.keys(cell),
        await state_and_tables.state(cell),
        await state_and_tables.tables(cell),
        await mail.timers(cell),
        *await latency_and_failures.recent_work(cell),
        params_and_edges.params(cell),
        params_and_edges.edges(cell),
    ]


async def _key_sections(cell: ViewedCell) -> list[Section]:
    return [
        await read(cell)
        for read in (mail.waiting, mail.kept, state_and_tables.state, state_and_tables.tables, mail.timers)
    ]


async def _condition(cell: ViewedCell) -> tuple[Badge | None, list[Value]]:
    node, key = cell.node, cell.query.key
    if cell.removed_in is not None:
        badge, cause = Badge("removed"), f"Revision {cell.removed_in} removed it. This is its remaining data"
    else:
        badge, cause = params_and_edges.condition(cell.record, node.path)
    note: list[Value] = [
        node.type,
        *[f"keyed by {node.keyed_by}"] * bool(node.keyed_by),
        cell.mask.scrub(cause),
    ]
    if not key:
        return badge, note
    if not await cell.contents.has_anything(cell.address):
        if not node.keyed_by:
            raise NotFound(f"{node.path} has no `keyed_by`, and so no keys")
        return Badge("empty"), [
            *note[:-1],
            "nothing is stored for this key: no turn changed it, or it was forgotten",
        ]
    if badge.text not in ("stuck", "retrying", "resting", "failing"):
        return badge, note
    # The cell may be in trouble because of another key, so check this key's own mail.
    for x in await cell.contents.held(cell.key_scope, 1, 0):
        badge = Badge("stuck", "bad") if x.held and x.held.stuck_since else Badge("retrying", "warn")
        return badge, note[:-1]
    return None, note


async def _links(cell: ViewedCell) -> list[Value]:
    path, key = cell.node.path, {"key": cell.query.key} if cell.query.key else {}
    if key:
        parent_link = Link(f"Failures, latency and params of {path}", cell_link(path).query)
        dead = "Dead letters"
    else:
        parent_link = Link(f"in {paths.parent(path)}", cell_link(paths.parent(path)).query)
        dead = capped_count(await cell.contents.count_dead_letters(cell.node.id), "dead letter")
    return [
        parent_link,
        Link("Traces", {"find": "traces", "cell": path, **key}),
        Link(dead, {"find": "dead_letters", "cell": path, **key}),
    ]


def _hive(cell: ViewedCell) -> Page:
    path, note = cell.node.path, list[Value]()
    if cell.removed_in is None:
        note.append(Link("Its graph", {"scope": path}))
    else:
        note.append(f"Revision {cell.removed_in} removed this hive")
    if path != paths.ROOT:
        note.append(Link(f"in {paths.parent(path)}", cell_link(paths.parent(path)).query))
    note += (
        Link("Traces", {"find": "traces", "cell": path}),
        Link("Dead letters", {"find": "dead_letters", "cell": path}),
    )
    sections = [
        params_and_edges.hive_children(cell),
        *([params_and_edges.params(cell)] if cell.node.params else ()),
        params_and_edges.edges(cell),
    ]
    if cell.query.show == "params":
        sections = [params_and_edges.params(cell)]
    return Page(path, sections, Badge("hive" if cell.removed_in is None else "removed"), note)
