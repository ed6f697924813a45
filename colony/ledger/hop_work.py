"""Reading the failed attempts, steps and model calls of given messages."""

from collections.abc import Collection
from typing import Any

from msgspec import Struct

from colony.codec import decoder
from colony.ledger.call_records import CallText, ModelCall, StepRun, unpack_text
from colony.ledger.database import Database
from colony.ledger.drivers import Row
from colony.ledger.records import StepKind, StepStatus
from colony.ledger.runtime_reader import decode_node
from colony.ledger.sql import IN_LIST, as_list
from colony.values import displayable

_decode_call = decoder(ModelCall)
_decode_runs = decoder(list[StepRun])
_decode_result = decoder(tuple[str, bytes])


class WorkLimits(Struct, frozen=True):
    """How much to read for each message."""

    failures: int
    steps: int
    calls: int
    texts: int
    """For all messages together."""
    result_bytes: int
    page: int = 0
    """Each list skips `page` times its limit."""


class FailedAttempt(Struct, frozen=True):
    number: int
    """Its position among the stored failures, from 1."""
    at: float
    traceback: str


class RecordedCall(Struct, frozen=True):
    number: int
    call: ModelCall
    has_text: bool = False
    text: CallText | None = None
    """None if there is no text, or if it was not read."""


class KeptStep(Struct, frozen=True):
    """A stored step, which the message's next attempt will see."""

    name: str
    status: str
    result_bytes: int | None
    """None unless it is done."""
    result: Any
    """None if it is too large to read."""
    params: dict[str, Any]
    """The params of the cell that ran it, with each `${VAR}` unresolved."""


class HopWork(Struct):
    """Each list is one page. Each count is the total that is stored."""

    failures: list[FailedAttempt] = []
    """The latest first."""
    failure_count: int = 0
    steps: list[StepRun] = []
    step_count: int = 0
    kept_steps: list[KeptStep] = []
    kept_count: int = 0
    calls: list[RecordedCall] = []
    call_count: int = 0


async def read_work(database: Database, ids: Collection[int], limits: WorkLimits) -> dict[int, HopWork]:
    work = {number: HopWork() for number in ids}
    rows = await _read_page(database, "failures", "at, error", ids, limits.failures, limits.page, "DESC")
    for message, count, place, at, error in rows:
        work[message].failure_count = count
        if at is not None:
            work[message].failures.append(FailedAttempt(count - place + 1, at, error))
    await _read_steps(database, work, limits)
    await _read_kept_steps(database, work, limits)
    await _read_calls(database, work, limits)
    return work


async def _read_page(
    database: Database, table: str, columns: str, ids: Collection[int], limit: int, page: int, order: str = ""
) -> list[Row]:
    """Return message id, total count, position and columns. The columns are NULL if its page is empty."""
    return await database.read(
        f"""WITH its AS (SELECT letter, count(*) AS total FROM {table} WHERE letter {IN_LIST} GROUP BY letter)
            SELECT its.letter, total,
                   ?3 + row_number() OVER (PARTITION BY its.letter ORDER BY {table}.rowid {order}), {columns}
            FROM its LEFT JOIN {table} ON {table}.rowid IN (
                SELECT rowid FROM {table} WHERE letter = its.letter ORDER BY rowid {order} LIMIT ?2 OFFSET ?3)
            ORDER BY 1, 3""",
        as_list(ids),
        limit,
        page * limit,
    )


async def _read_steps(database: Database, work: dict[int, HopWork], limits: WorkLimits) -> None:
    first, end = limits.page * limits.steps, (limits.page + 1) * limits.steps
    rows = await database.read(
        f"""SELECT letter, total, before, CASE WHEN before + count > ? THEN
                       (SELECT runs FROM step_runs WHERE rowid = row) END
            FROM (SELECT letter, count, rowid AS row, sum(count) OVER (PARTITION BY letter) AS total,
                         sum(count) OVER (PARTITION BY letter ORDER BY rowid) - count AS before
                  FROM step_runs WHERE letter {IN_LIST})
            WHERE before < ? ORDER BY row""",
        first,
        as_list(work),
        end,
    )
    for message, count, before, runs in rows:
        work[message].step_count = count
        if runs is not None:
            work[message].steps += _decode_runs(runs)[max(first - before, 0) : end - before]


async def _read_kept_steps(database: Database, work: dict[int, HopWork], limits: WorkLimits) -> None:
    read, params = database.read, dict[int, dict[str, Any]]()
    steps = f"FROM steps WHERE kind = '{StepKind.STEP}' AND message"
    for number, count in await read(f"SELECT message, count(*) {steps} {IN_LIST} GROUP BY 1", as_list(work)):
        work[number].kept_count = count
        sql = f"""SELECT node, name, status, length(result), CASE WHEN length(result) <= ? THEN result END
                  {steps} = ? ORDER BY number LIMIT ? OFFSET ?"""
        rows = await read(sql, limits.result_bytes, number, limits.steps, limits.page * limits.steps)
        for node, name, status, size, data in rows:
            if node not in params:
                for (stored,) in await read("SELECT node FROM nodes WHERE id = ?", node):
                    params[node] = decode_node(stored).params
            # A purged cell's params are gone, so its secrets cannot be redacted. Do not show the result.
            is_done = status == StepStatus.DONE and node in params
            result = displayable(_decode_result(data)[1]) if is_done and data else None
            step = KeptStep(name, status, size if is_done else None, result, params.get(node, {}))
            work[number].kept_steps.append(step)


async def _read_calls(database: Database, work: dict[int, HopWork], limits: WorkLimits) -> None:
    columns = "id, call, EXISTS (SELECT 1 FROM model_texts WHERE request = id)"
    rows = await _read_page(database, "model_requests", columns, work, limits.calls, limits.page)
    wanted = [request for *_, request, _, has_text in rows if has_text][: limits.texts]
    sql = f"SELECT request, text FROM model_texts WHERE request {IN_LIST}"
    texts = {request: unpack_text(data) for request, data in await database.read(sql, as_list(wanted))}
    for message, count, place, request, call, has_text in rows:
        work[message].call_count = count
        if call is not None:
            work[message].calls.append(
                RecordedCall(place, _decode_call(call), bool(has_text), texts.get(request))
            )
    # Before schema 4 a call left only its counts.
    columns = (
        "at, model, seconds, prompt_tokens, reused_tokens, output_tokens, first_token_seconds, evictions"
    )
    others = [number for number, its in work.items() if not its.call_count]
    for message, count, place, *call in await _read_page(
        database, "model_calls", columns, others, limits.calls, limits.page
    ):
        work[message].call_count = count
        if call[0] is not None:
            work[message].calls.append(RecordedCall(place, ModelCall(*call)))
