"""What a colony reads from its file when it boots. Mail stays on disk until a cell wants it."""

import msgspec
from msgspec import Struct

from colony.codec import decoder
from colony.graph import Edge, Graph, Node
from colony.ledger.database import Database, damaged
from colony.ledger.drivers import Row

decode_node = decoder(Node)
decode_edge = msgspec.json.Decoder(Edge).decode


class Snapshot(Struct):
    graph: Graph
    removed: list[Node]
    """In the order of their removal."""
    meta: dict[str, bytes | int]
    templates: list[Row]
    last_node: int
    last_letter: int
    last_mutation: int
    states: dict[int, bytes]
    overlays: dict[int, bytes]
    backlog: dict[int, int]
    """The weight of each cell's mail."""
    attempts: dict[int, int]
    timers: list[Row]
    asks: list[Row]


async def read_snapshot(database: Database) -> Snapshot:
    try:
        return await _read(database)
    except msgspec.DecodeError as error:
        raise damaged(database.path) from error


async def _read(database: Database) -> Snapshot:
    graph, removed = Graph(), []
    for removed_in, data in await database.read("SELECT removed_in, node FROM nodes ORDER BY removed_in, id"):
        node = decode_node(data)
        if removed_in is None:
            graph.put(node)
        else:
            removed.append(node)
    for (edge,) in await database.read("SELECT edge FROM edges ORDER BY rowid"):
        graph.link(decode_edge(edge))
    [(last_node, last_letter, last_mutation)] = await database.read(
        """SELECT (SELECT max(id) FROM nodes), (SELECT max(last_id) FROM segments),
                  (SELECT max(id) FROM mutation_log)"""
    )
    return Snapshot(
        graph,
        removed,
        meta=dict(await database.read("SELECT key, value FROM meta")),
        templates=await database.read("SELECT name, version, files FROM templates"),
        last_node=last_node or 0,
        last_letter=last_letter or 0,
        last_mutation=last_mutation or 0,
        states=dict(await database.read("SELECT cell, state FROM states")),
        overlays=dict(await database.read("SELECT cell, overlay FROM overlays")),
        backlog=dict(await database.read("SELECT cell, sum(weight) FROM mail GROUP BY cell")),
        attempts=dict(await database.read("SELECT cell, count FROM attempts")),
        timers=await database.read("SELECT cell, key, due, route, body FROM timers ORDER BY rowid"),
        asks=await database.read("SELECT cell, key, callee, letter, reply, code, detail FROM asks"),
    )
