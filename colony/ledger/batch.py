"""Everything that happened since the last commit, and the statements that record it. No I/O."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter, itemgetter

import msgspec
from msgspec.structs import astuple

from colony.codec import encode
from colony.graph import Edge, Node
from colony.ledger import sql
from colony.ledger.call_records import ModelCall, StepRun
from colony.ledger.drivers import Row, Statement
from colony.ledger.large_bodies import LARGE_BODY, LargeBodies, encode_segments
from colony.ledger.records import (
    OVERHEAD,
    Address,
    Attempts,
    DeadLetterCode,
    DeadLetterRecord,
    IdempotencyRecord,
    StepRecord,
    StoredMessage,
    TimerRecord,
    TurnRow,
)
from colony.ledger.views import MutationRecord
from colony.llm import Usage
from colony.tables import Changes

LARGE_MESSAGE = OVERHEAD + LARGE_BODY
MAX_REFUSED_MUTATIONS = 1000
_MAX_DETAIL_CHARACTERS = 16_000
_RUNS_PER_ROW = 100
_trace = attrgetter("trace")
_trace_of_turn = itemgetter(1)

_KEY_COLUMNS = {
    "meta": "key",
    "edges": "edge",
    "templates": "name, version",
    "overlays": "cell",
}


class CommitBatch:
    """The changes of one commit. Public attributes are for the hot path, and to read uncommitted data."""

    def __init__(self) -> None:
        self.bytes = 0
        """Its approximate size. Zero means that there is nothing to commit."""
        self.messages: list[StoredMessage] = []
        self.has_large_body = False
        self.turns: list[TurnRow] = []
        self.waiting: dict[int, StoredMessage] = {}
        """The messages that were put in a mailbox during this batch, and are still there."""
        self.consumed: set[int] = set()
        """Mail of earlier batches that was handled. Its steps are deleted too."""
        self.unqueued: set[int] = set()
        """Mail of earlier batches that became dead letters. Its steps are kept."""
        self.dead_letters: dict[int, DeadLetterRecord] = {}
        self.no_longer_dead: set[int] = set()
        self.steps: dict[int, dict[int, StepRecord | None]] = {}
        """By message and number. None is a deletion."""
        self.without_steps: set[int] = set()
        """The messages whose steps of earlier batches are deleted."""
        self.states: dict[Address, bytes] = {}
        self.rows: dict[Address, Changes] = {}
        self.row_bytes = 0
        self.timers: dict[Address, dict[str, TimerRecord | None]] = {}
        self.forgotten: set[Address] = set()
        """The keys whose state and rows of earlier batches are deleted."""
        self.emptied: set[int] = set()
        """The nodes whose timers and awaited mail of earlier batches are deleted."""
        self.unloaded: dict[Address, int] = {}
        """The keys that were evicted from memory, with the bytes of their mail. Not written to disk."""
        self.moved_from: dict[int, list[int]] = {}
        """For each node, the earlier nodes under which its mail is still stored on disk."""
        self.awaited: dict[Address, dict[int, StoredMessage | None]] = {}
        """By id. None is a deletion."""
        self.idempotent: dict[tuple[str, str], list[IdempotencyRecord]] = {}
        self.replies: dict[int, tuple[float, bytes]] = {}
        """For messages with an idempotency key, the new expiry and the reply."""
        self.nodes: dict[int, tuple[Node, int | None] | None] = {}
        """Each with the revision of its removal. None is a node that was purged."""
        self.failures: list[tuple[float, int, int | None, str]] = []
        self._requests: list[tuple[Address, int, float, bytes, bytes | None]] = []
        self._traces: set[int] = set()
        """The traces of `messages`, except those that the hot path added with the turn that sent them."""
        self._refused = False
        self._attempts: dict[int, Row] = {}
        self._moved_to: dict[int, int] = {}
        self._bulk_statements: list[Statement] = []
        """Statements that change many rows of earlier batches at once."""
        self._appended: dict[str, list[Row]] = {}
        self._keyed: dict[str, dict[Row, Row | None]] = {}

    # Mail

    def add_message(self, message: StoredMessage) -> None:
        self.messages.append(message)
        self._traces.add(message.trace)
        self.bytes += (size := OVERHEAD + len(message.body))
        self.has_large_body |= size >= LARGE_MESSAGE

    def add_trace(self, trace: int) -> None:
        """Note the trace of messages that the hot path adds without a turn. A turn carries its own trace."""
        self._traces.add(trace)

    def set_attempts(self, message: int, attempts: Attempts) -> None:
        self._attempts[message] = astuple(attempts)
        self.bytes += OVERHEAD

    def forget_attempts(self, message: int) -> None:
        """Delete the attempts and steps of a message that has finally been handled."""
        self._attempts.pop(message, None)
        self.delete_steps(message)

    def unqueue(self, message: int) -> None:
        if self.waiting.pop(message, None) is None:
            self.unqueued.add(message)
        self._attempts.pop(message, None)
        self._moved_to.pop(message, None)
        self.bytes += OVERHEAD

    def add_dead_letter(self, message: StoredMessage, node: int, at: float, code: str, detail: str) -> None:
        record = self.dead_letters[message.id] = DeadLetterRecord(message, node, at, code, storable(detail))
        self.bytes += message.size + len(record.detail)

    def remove_dead_letter(self, message: int) -> None:
        self.dead_letters.pop(message, None)
        self.no_longer_dead.add(message)
        self.bytes += OVERHEAD

    def move_mail(self, node: int, to: int) -> None:
        self._moved_to |= {message.id: to for message in self._waiting_at(node)}
        self.moved_from[to] = [node, *self.moved_from.pop(node, ())]
        self.unloaded |= {(to, key): size for (of, key), size in self.unloaded.items() if of == node}
        self._bulk_statements.append(("UPDATE mail SET node = ?, not_before = 0 WHERE node = ?", (to, node)))
        self.bytes += OVERHEAD

    def dead_letter_mail(self, node: int, path: str, at: float, detail: str) -> None:
        """Make dead letters of all the mail of a removed cell."""
        code = DeadLetterCode.CELL_REMOVED.value
        for message in self._waiting_at(node):
            self.unqueue(message.id)
            self.add_dead_letter(message, node, at, code, detail)
        copy = """INSERT INTO dead_letters
                      (id, at, node, key, path, trace, route, code, body, detail, message)
                  SELECT id, ?, node, key, ?, trace, route, ?, body, ?, message
                  FROM mail WHERE node = ? ORDER BY id"""
        self._bulk_statements.append((copy, (at, path, code, detail, node)))
        self._bulk_statements.append(("DELETE FROM mail WHERE node = ?", (node,)))
        self.bytes += OVERHEAD

    def note_unloaded(self, address: Address, mail_bytes: int) -> None:
        self.unloaded[address] = mail_bytes
        self.bytes += OVERHEAD

    def set_awaited(self, address: Address, number: int, message: StoredMessage | None) -> None:
        self.awaited.setdefault(address, {})[number] = message
        self.bytes += message.size if message else OVERHEAD

    def add_idempotent(self, record: IdempotencyRecord) -> None:
        self.idempotent.setdefault((record.key, record.name), []).append(record)
        self.bytes += OVERHEAD

    def set_reply(self, message: int, expires: float, reply: bytes) -> None:
        self.replies[message] = expires, reply
        self.bytes += OVERHEAD + len(reply)

    def empty_node(self, node: int, path: str, at: float, detail: str) -> None:
        """Delete the timers of a removed cell, and make dead letters of the mail that it kept for waits."""
        code = DeadLetterCode.CELL_REMOVED.value
        for address in [x for x in self.timers if x[0] == node]:
            del self.timers[address]
        copy = """INSERT INTO dead_letters (id, at, node, key, path, trace, route, code, detail, message)
                  SELECT id, ?, node, key, ?, trace, route, ?, ?, message FROM awaited WHERE node = ?"""
        for address in [x for x in self.awaited if x[0] == node]:
            changes = self.awaited.pop(address)
            self._bulk_statements += sql.delete_ids("awaited", "id", changes)
            for message in filter(None, changes.values()):
                self.add_dead_letter(message, node, at, code, detail)
        self._bulk_statements.append((copy, (at, path, code, detail, node)))
        self._bulk_statements += ((f"DELETE FROM {x} WHERE node = ?", (node,)) for x in ("awaited", "timers"))
        self.emptied.add(node)
        self.bytes += OVERHEAD

    def _waiting_at(self, node: int) -> list[StoredMessage]:
        return [x for x in self.waiting.values() if self._moved_to.get(x.id, x.cell) == node]

    # Steps

    def set_step(self, step: StepRecord) -> None:
        self.steps.setdefault(step.message, {})[step.number] = step
        self.bytes += OVERHEAD + len(step.input or b"") + len(step.result or b"")

    def delete_step(self, step: StepRecord) -> None:
        self.steps.setdefault(step.message, {})[step.number] = None
        self.bytes += OVERHEAD

    def delete_steps(self, message: int) -> None:
        self.steps.pop(message, None)
        self.without_steps.add(message)
        self.bytes += OVERHEAD

    # State, rows and timers

    def change_rows(self, address: Address, changes: Changes) -> None:
        for key, row in changes.items():
            if (rows := self.rows.get(address)) is None:
                rows = self.rows[address] = {}
            rows[key] = row
            size = OVERHEAD if row is None else OVERHEAD + len(row)
            self.row_bytes += size
            self.bytes += size

    def forget(self, address: Address) -> None:
        """Delete a key's state and rows, and the texts of its model calls, which may repeat them."""
        self._requests = [(*x[:-1], None) if x[0] == address else x for x in self._requests]
        self.states.pop(address, None)
        self.rows.pop(address, None)
        self.forgotten.add(address)
        self.bytes += OVERHEAD

    def set_timer(self, address: Address, name: str, timer: TimerRecord | None) -> None:
        self.timers.setdefault(address, {})[name] = timer
        self.bytes += OVERHEAD + (len(timer.body) if timer else 0)

    def bring_timers_forward(self, now: float) -> None:
        """Limit the remaining time of each key's stored timer to the delay that it was set with."""
        forward = "UPDATE timers SET due = ?1 + after WHERE key <> '' AND due > ?1 + after"
        self._bulk_statements.append((forward, (now,)))
        self.bytes += OVERHEAD

    def set_overlay(self, node: int, overlay: dict[str, object]) -> None:
        self._set("overlays", (node,), (encode(overlay),) if overlay else None)

    # Failures, scores, model calls and step runs

    def add_failure(self, at: float, node: int, message: int | None, report: str) -> None:
        self.failures.append((at, node, message, report))
        self.bytes += OVERHEAD + len(report)

    def add_score(self, at: float, node: int, message: int, name: str, value: float) -> None:
        self._append("scores", at, node, message, name, value)

    def add_model_call(
        self, at: float, node: int, message: int, model: str, seconds: float, used: Usage
    ) -> None:
        tokens = used.prompt_tokens, used.reused_tokens, used.output_tokens
        call = at, node, message, storable(model), seconds
        self._append("model_calls", *call, *tokens, used.first_token_seconds, used.evictions)

    def add_model_request(self, address: Address, message: int, call: ModelCall, text: bytes | None) -> None:
        self._requests.append((address, message, call.at, data := encode(call), text))
        self.bytes += OVERHEAD + len(data) + len(text or b"")

    def add_step_runs(self, at: float, message: int, runs: Sequence[StepRun]) -> None:
        for start in range(0, len(runs), _RUNS_PER_ROW):
            part = runs[start : start + _RUNS_PER_ROW]
            self._append("step_runs", at, message, len(part), encode(part))

    # The graph, templates and the mutation log

    def set_meta(self, name: str, value: int | bytes | None) -> None:
        self._set("meta", (name,), None if value is None else (value,))

    def put_node(self, node: Node, removed_in: int | None = None) -> None:
        self.nodes[node.id] = node, removed_in
        self.bytes += OVERHEAD

    def purge_node(self, node: int) -> None:
        """Delete a removed node with its state, its rows and the texts of its model calls."""
        self.nodes[node] = None
        self.bytes += OVERHEAD

    def change_edges(self, cut: Iterable[Edge], drawn: Iterable[Edge]) -> None:
        for values, edges in ((None, cut), ((), drawn)):
            for edge in edges:
                key = (msgspec.json.encode(edge).decode(),)
                self._keyed.get("edges", {}).pop(key, None)  # Edges are stored in the order they were added.
                self._set("edges", key, values)

    def put_template(self, name: str, version: str, files: dict[str, str]) -> None:
        self._set("templates", (name, version), (msgspec.json.encode(files).decode(),))

    def log_mutation(self, x: MutationRecord, changes: bytes | None) -> None:
        head = x.id, x.at, x.requester, x.digest, x.outcome, x.revision, x.error_code
        self._append("mutation_log", *head, msgspec.json.encode(x.details).decode(), x.body, changes)
        self._refused |= x.outcome == "rejected"

    @property
    def changes_graph(self) -> bool:
        """Whether committing this batch may change the result of `Ledger.graph`."""
        return bool(
            self.nodes or self._keyed.keys() & {"edges", "overlays"} or "mutation_log" in self._appended
        )

    def _append(self, table: str, *row: object) -> None:
        self._appended.setdefault(table, []).append(row)
        self.bytes += _size_of(row)

    def _set(self, table: str, key: Row, values: Row | None) -> None:
        self._keyed.setdefault(table, {})[key] = values
        self.bytes += _size_of(values or ())

    def statements(self, at: float, last_id: int) -> Iterator[Statement]:
        # Each part is conditional, so that a commit of a single step stays cheap.
        if self.messages or self.turns:
            yield from self._segments(at, last_id)
        yield from self._leaving_mail()
        if self.waiting or self.dead_letters:
            yield from self._arriving_mail()
        if self._attempts:
            attempts = [(message, *values) for message, values in self._attempts.items()]
            yield from sql.update("mail", Attempts.__struct_fields__, attempts)
        yield from sql.delete_ids("steps", "message", self.consumed | self.without_steps)
        if self.steps:
            yield from self._steps()
        if self.forgotten:
            for table in "instances", "cell_rows", "model_texts":
                yield from sql.delete(table, "node, key", list(self.forgotten))
        if self.states:
            states = [(*address, state) for address, state in self.states.items()]
            yield from sql.insert("instances (node, key, state)", states)
        if self.rows:
            yield from self._rows()
        if self.timers:
            yield from self._timers()
        if self.awaited:
            yield from self._awaited()
        if self.idempotent or self.replies:
            yield from self._idempotency(at)
        for table, changed in self._keyed.items():
            yield from sql.replace(table, _KEY_COLUMNS[table], changed)
        for table, appended in self._appended.items():
            yield from sql.insert(table, appended)
        if self.failures:
            yield from sql.insert("failures", self.failures)
        if self._requests:
            yield from self._model_requests()
        if self._refused:
            refused = "FROM mutation_log WHERE outcome = 'rejected'"
            newest_to_go = f"SELECT id {refused} ORDER BY id DESC LIMIT 1 OFFSET {MAX_REFUSED_MUTATIONS}"
            yield f"DELETE {refused} AND id <= ({newest_to_go})", ()
        if self.nodes:
            yield from self._nodes()

    def _segments(self, at: float, last_id: int) -> Iterator[Statement]:
        parts = list(encode_segments(self.messages, self.has_large_body))
        for messages, data in parts:
            turns = self.turns if messages is parts[-1][0] else []  # A turn comes after its message.
            of_messages = self._traces if len(parts) == 1 else map(_trace, messages)
            if traces := {*of_messages, *map(_trace_of_turn, turns)}:
                segment = at, last_id, min(traces), pack_traces(*traces), encode(turns), data
                yield "INSERT INTO segments VALUES (NULL, ?, ?, ?, ?, ?, ?)", segment

    def _leaving_mail(self) -> Iterator[Statement]:
        """These deletes must run before the inserts: a retried message is inserted again with the same id."""
        yield from sql.delete_ids("mail", "id", self.consumed | self.unqueued)
        yield from self._bulk_statements
        yield from sql.delete_ids("dead_letters", "id", self.no_longer_dead)

    def _arriving_mail(self) -> Iterator[Statement]:
        bodies, moved = LargeBodies(), self._moved_to
        mail = [
            (x.id, moved.get(x.id, x.cell), x.key, x.trace, x.route, x.size, *bodies.split(x))
            for x in self.waiting.values()
        ]
        dead = [
            (x.id, it.at, it.node, x.key, path, x.trace, x.route, it.code, it.detail, *bodies.split(x))
            for it in self.dead_letters.values()
            for x, path in [(it.message, it.message.target or it.message.sender or "")]
        ]
        yield from sql.insert("bodies", [(digest, body) for body, digest in bodies.hashes.items()], "IGNORE")
        yield from sql.insert("mail (id, node, key, trace, route, bytes, body, message)", mail)
        yield from sql.insert(
            "dead_letters (id, at, node, key, path, trace, route, code, detail, body, message)", dead
        )

    def _steps(self) -> Iterator[Statement]:
        changed = [(message, *entry) for message, steps in self.steps.items() for entry in steps.items()]
        if deleted := [(message, number) for message, number, step in changed if step is None]:
            yield from sql.delete("steps", "message, number", deleted)
        yield from put_steps([step for _, _, step in changed if step is not None])

    def _rows(self) -> Iterator[Statement]:
        put: list[Row] = []
        deleted: list[Row] = []
        for (node, instance), changes in self.rows.items():
            for (table, key), row in changes.items():
                if row is None:
                    deleted.append((node, instance, table, key))
                else:
                    put.append((node, instance, table, key, bytearray(row)))  # sqlite3 is slow to bind bytes.
        yield from sql.delete("cell_rows", "node, key, name, row_key", deleted)
        yield from sql.upsert("cell_rows", "node, key, name, row_key", "row", put)

    def _timers(self) -> Iterator[Statement]:
        changed: dict[Row, Row | None] = {
            (*address, name): astuple(timer) if timer else None
            for address, timers in self.timers.items()
            for name, timer in timers.items()
        }
        return sql.replace("timers", "node, key, name", changed)

    def _awaited(self) -> Iterator[Statement]:
        changed = [(address, *entry) for address, kept in self.awaited.items() for entry in kept.items()]
        yield from sql.delete_ids("awaited", "id", [number for _, number, x in changed if x is None])
        yield from sql.insert(
            "awaited", [(x.id, *address, x.trace, x.route, encode(x)) for address, _, x in changed if x]
        )

    def _idempotency(self, now: float) -> Iterator[Statement]:
        yield from sql.insert("idempotency", [astuple(x) for xs in self.idempotent.values() for x in xs])
        replies = [(message, *values) for message, values in self.replies.items()]
        yield from sql.update("idempotency", ("expires", "reply"), replies, by="message")
        # Delete more records than were added. If a record's message is unhandled, keep it for another day.
        expired = "message IN (SELECT message FROM idempotency WHERE expires < ?1 ORDER BY expires LIMIT ?2)"
        unhandled = """EXISTS (SELECT 1 FROM mail WHERE id = idempotency.message
                               UNION ALL SELECT 1 FROM dead_letters WHERE id = idempotency.message)"""
        values = now, 2 * len(self.idempotent) + 16
        yield f"DELETE FROM idempotency WHERE {expired} AND NOT {unhandled}", values
        yield f"UPDATE idempotency SET expires = ?1 + 86400 WHERE {expired} AND {unhandled}", values

    def _model_requests(self) -> Iterator[Statement]:
        add_text = """INSERT INTO model_texts VALUES (
                          ? + coalesce((SELECT max(position) FROM model_texts), 0),
                          last_insert_rowid(), ?, ?, ?, ?)"""
        for (node, key), message, at, call, text in self._requests:
            yield "INSERT INTO model_requests VALUES (NULL, ?, ?, ?, ?)", (node, message, at, call)
            if text is not None:
                yield add_text, (OVERHEAD + 2 * len(key) + len(text), at, node, key, text)

    def _nodes(self) -> Iterator[Statement]:
        kept = [entry for entry in self.nodes.values() if entry]
        yield from sql.insert(
            "nodes", [(x.id, x.path, x.type, removed_in, encode(x)) for x, removed_in in kept]
        )
        purged = [node for node, entry in self.nodes.items() if entry is None]
        yield from sql.delete_ids("nodes", "id", purged)
        for table in "instances", "cell_rows", "model_texts":
            yield from sql.delete_ids(table, "node", purged)


def put_steps(steps: Iterable[StepRecord]) -> Iterator[Statement]:
    # sqlite3 is slow to bind None, bytes and an enum's member, so empty columns are left out.
    rows: dict[str, list[Row]] = {}
    for x in steps:
        row: Row = x.message, x.number, x.node, str(x.kind), x.name, str(x.status)
        if x.awaits is not None or x.input is None:
            columns, row = "input, result, callee, awaits", (*row, x.input, x.result, x.callee, x.awaits)
        elif x.result is None:
            columns, row = "input", (*row, bytearray(x.input))
        else:
            columns, row = "input, result", (*row, bytearray(x.input), bytearray(x.result))
        rows.setdefault(columns, []).append(row)
    for columns, alike in rows.items():
        table = f"steps (message, number, node, kind, name, status, {columns})"
        yield from sql.upsert(
            table, "message, number", "kind, name, status, input, result, callee, awaits", alike
        )


def storable(text: str) -> str:
    """Keep the end of a long text, where a traceback has its cause, and escape invalid Unicode."""
    return text[-_MAX_DETAIL_CHARACTERS:].encode(errors="backslashreplace").decode()


def pack_traces(*traces: int) -> bytes:
    return struct.pack(f"<{len(traces)}q", *traces)


def _size_of(values: Sequence[object]) -> int:
    return OVERHEAD + sum(len(value) for value in values if isinstance(value, str | bytes))
