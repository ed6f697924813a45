"""What a colony reads from its file when it boots. Mail, steps, keys and removed cells stay on disk."""

from typing import Any

import msgspec
from msgspec import Struct

from colony.graph import Edge, Graph
from colony.ledger.database import Database, damaged
from colony.ledger.drivers import Row
from colony.ledger.records import Address, StepRecord, TimerRecord
from colony.ledger.runtime_reader import decode_node
from colony.values import plain

decode_edge = msgspec.json.Decoder(Edge).decode

TROUBLED = "(attempts OR stuck_since OR boots OR deaths)"
"""Lets SQLite use the index `troubled_mail`."""


class BootSnapshot(Struct):
    graph: Graph
    meta: dict[str, bytes | int]
    templates: list[Row]
    last_node: int
    last_message: int
    last_mutation: int
    states: dict[int, bytes]
    overlays: dict[int, dict[str, Any]]
    backlog: dict[int, int]
    """The bytes of each cell's mail, without that of its keys."""
    backlog_of_keys: dict[int, int]
    timers: list[tuple[int, str, TimerRecord]]
    """Without the timers of keys."""
    has_key_timers: bool
    open_asks: list[tuple[StepRecord, Address]]
    """Each with the instance that is to answer it."""
    stuck: list[tuple[int, int]]
    """The node and id of each message that has been reported as stuck."""


async def read_snapshot(database: Database) -> BootSnapshot:
    try:
        return await _read(database)
    except msgspec.DecodeError as error:
        raise damaged(database.path) from error


async def _read(database: Database) -> BootSnapshot:
    graph = Graph()
    for (data,) in await database.read("SELECT node FROM nodes WHERE removed_in IS NULL ORDER BY id"):
        graph.put(decode_node(data))
    for (edge,) in await database.read("SELECT edge FROM edges ORDER BY rowid"):
        graph.link(decode_edge(edge))
    meta: dict[str, Any] = dict(await database.read("SELECT key, value FROM meta"))
    [(last_node, last_message, last_mutation)] = await database.read(
        """SELECT (SELECT max(id) FROM nodes), (SELECT max(last_id) FROM segments),
                  (SELECT max(id) FROM mutation_log)"""
    )
    states = await database.read(
        """SELECT id, state FROM nodes CROSS JOIN instances ON instances.node = id AND key = ''
           WHERE removed_in IS NULL"""
    )
    timers = await database.read(
        f"""SELECT timers.node, name, {", ".join(TimerRecord.__struct_fields__)}
            FROM nodes CROSS JOIN timers ON timers.node = id AND key = '' ORDER BY timers.rowid"""
    )
    asks = await database.read(
        """SELECT coalesce(mail.node, callee), coalesce(mail.key, ''), steps.*
           FROM steps LEFT JOIN mail ON mail.id = awaits
           WHERE awaits IS NOT NULL AND status = 'started'
               AND (steps.message = 0 OR steps.message IN (SELECT id FROM mail)
                    OR steps.message IN (SELECT id FROM dead_letters))"""
    )
    backlog = await database.read(
        "SELECT node, sum(bytes * (key = '')), sum(bytes * (key <> '')) FROM mail GROUP BY node"
    )
    return BootSnapshot(
        graph,
        meta,
        templates=await database.read("SELECT name, version, files FROM templates"),
        last_node=max(last_node or 0, meta.get("last_node", 0)),  # A purged node's id is not used again.
        last_message=last_message or 0,
        last_mutation=last_mutation or 0,
        states=dict(states),
        overlays={node: plain(data) for node, data in await database.read("SELECT * FROM overlays")},
        backlog={node: own for node, own, _ in backlog},
        backlog_of_keys={node: of_keys for node, _, of_keys in backlog},
        timers=[(node, name, TimerRecord(*timer)) for node, name, *timer in timers],
        has_key_timers=bool(
            await database.read("SELECT 1 FROM timers INDEXED BY timers_of_keys WHERE key <> '' LIMIT 1")
        ),
        open_asks=[(StepRecord(*step), (node, key)) for node, key, *step in asks],
        stuck=await database.read(f"SELECT node, id FROM mail WHERE {TROUBLED} AND stuck_since"),
    )
