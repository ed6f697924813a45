"""Putting together the page of a cell, of one of its keys or parts, or of a hive."""

from colony import paths
from colony.graph import HIVE, Node
from colony.ledger.node_lookup import NoSuchCell
from colony.ledger.views import format_address
from colony.page.builtin.cell import latency_and_failures, mail, params_and_edges, state_and_tables
from colony.page.builtin.cell.subject import CellQuery, Subject, roughly_counted, shortened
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
    it = Subject(record, *await _node(record, query.cell), query, Mask())
    params_and_edges.masked_params(it)  # So that the mask knows the secrets before any other text is written.
    if it.node.is_hive:
        return _hive(it)
    if query.key and query.show in ("keys", "failures"):
        raise NotFound(f"{query.show} are listed for the whole cell; leave the key out of the address")
    title = format_address(it.node.path, shortened(query.key, 200))
    badge, note = await _condition(it)
    if part := await _part(it):
        return Page(title, [part], badge, [it.link(f"Back to {title}"), *note])
    if query.skip:
        raise NotFound("skip goes with one part of a cell, as in show=mail")
    sections = await (_of_a_key(it) if query.key else _of_a_cell(it))
    return Page(title, sections, badge, [*note, *await _links(it)])


async def _node(record: Record, path: str) -> tuple[Node, int | None]:
    if (path := paths.join(paths.ROOT, path)) == paths.DOOR:
        raise NotFound(f"{path} is the door, and no cell; what it was sent is under Mutations")
    try:
        return await record.ledger.contents.node(path)
    except NoSuchCell as error:
        if path == paths.ROOT:
            return Node(0, paths.ROOT, HIVE), None
        raise NotFound(str(error)) from None


async def _part(it: Subject) -> Section | None:
    query = it.query
    if query.table is not None:
        return await (
            state_and_tables.table(it, query.table)
            if query.row is None
            else state_and_tables.row(it, query.table, query.row)
        )
    if query.message:
        return await mail.message(it, query.message)
    if query.show == "params":
        return params_and_edges.params(it)
    return await _PARTS[query.show](it) if query.show else None


async def _of_a_cell(it: Subject) -> list[Section]:
    return [
        await mail.waiting(it),
        await mail.kept(it),
        await latency_and_failures.failures(it),
        await state_and_tables.keys(it),
        await state_and_tables.state(it),
        await state_and_tables.tables(it),
        await mail.timers(it),
        *await latency_and_failures.recent_work(it),
        params_and_edges.params(it),
        params_and_edges.edges(it),
    ]


async def _of_a_key(it: Subject) -> list[Section]:
    return [
        await read(it)
        for read in (mail.waiting, mail.kept, state_and_tables.state, state_and_tables.tables, mail.timers)
    ]


async def _condition(it: Subject) -> tuple[Badge | None, list[Value]]:
    node, key = it.node, it.query.key
    if it.removed_in is not None:
        badge, cause = Badge("removed"), f"Revision {it.removed_in} removed it. This is what it left"
    else:
        badge, cause = params_and_edges.condition(it.record, node.path)
    note: list[Value] = [
        node.type,
        *[f"keyed by {node.keyed_by}"] * bool(node.keyed_by),
        it.mask.scrub(cause),
    ]
    if not key:
        return badge, note
    if not await it.contents.has_anything(it.address):
        if not node.keyed_by:
            raise NotFound(f"{node.path} has no `keyed_by`, and so no keys")
        return Badge("empty"), [
            *note[:-1],
            "nothing is stored for this key: no turn changed it, or it was forgotten",
        ]
    if badge.text not in ("stuck", "retrying", "resting", "failing"):
        return badge, note
    # The trouble of a keyed cell may be that of another key.
    for x in await it.contents.held(it.whose, 1, 0):
        return Badge("stuck", "bad") if x.held and x.held.stuck_since else Badge("retrying", "warn"), note[
            :-1
        ]
    return None, note


async def _links(it: Subject) -> list[Value]:
    path, key = it.node.path, {"key": it.query.key} if it.query.key else {}
    if key:
        around, dead = Link(f"Failures, latency and params of {path}", cell_link(path).query), "Dead letters"
    else:
        around = Link(f"in {paths.parent(path)}", cell_link(paths.parent(path)).query)
        dead = roughly_counted(await it.contents.count_dead_letters(it.node.id), "dead letter")
    return [
        around,
        Link("Traces", {"find": "traces", "cell": path, **key}),
        Link(dead, {"find": "dead_letters", "cell": path, **key}),
    ]


def _hive(it: Subject) -> Page:
    path, note = it.node.path, list[Value]()
    if it.removed_in is None:
        note.append(Link("Its graph", {"scope": path}))
    else:
        note.append(f"Revision {it.removed_in} removed this hive")
    if path != paths.ROOT:
        note.append(Link(f"in {paths.parent(path)}", cell_link(paths.parent(path)).query))
    note += (
        Link("Traces", {"find": "traces", "cell": path}),
        Link("Dead letters", {"find": "dead_letters", "cell": path}),
    )
    sections = [
        params_and_edges.inside(it),
        *([params_and_edges.params(it)] if it.node.params else ()),
        params_and_edges.edges(it),
    ]
    if it.query.show == "params":
        sections = [params_and_edges.params(it)]
    return Page(path, sections, Badge("hive" if it.removed_in is None else "removed"), note)
