"""Reading the approval questions that turns are waiting for a person to answer.

The question is in the record of its wait, which has `AWAITS_PERSON` as its `awaits` while it is open. That
column has an index, so finding the questions costs the same however many other turns wait.
"""

from msgspec import Struct

from colony.codec import decoder
from colony.ledger.database import Database
from colony.ledger.node_lookup import find_node
from colony.ledger.records import WAIT_TIMER

AWAITS_PERSON = 0
"""No message has this id."""
_ID_LENGTH = 32


class CallQuestion(Struct, frozen=True):
    """A request to approve one tool call."""

    id: str
    tool: str
    arguments: str
    """As JSON."""
    route: str
    """The type of the message that answers."""
    yes: bytes = b""
    no: bytes = b""
    """The body of each answer, so that a process without the class can send it."""
    obstacle: str = ""
    """If `yes` and `no` are empty, why they could not be built."""


class WaitInput(Struct, frozen=True, array_like=True):
    """The `input` of a wait's step."""

    deadline: float
    seconds: float
    question: CallQuestion | None = None


decode_wait = decoder(WaitInput)


class OpenQuestion(Struct, frozen=True):
    question: CallQuestion
    message: int
    """The id of the message whose turn waits."""
    trace: int
    path: str
    key: str
    since: float
    until: float
    answered: bool
    """An answer has arrived, but the turn has not received it yet."""


class Questions:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def all(self, *, path: str | None = None, limit: int) -> list[OpenQuestion]:
        """Return the open questions, oldest first. `path` limits them to one cell."""
        if path is None:
            return await _read(self._database, "1", limit)
        return await _read(self._database, "mail.node = ?", await find_node(self._database, path), limit)

    async def one(self, id: str) -> OpenQuestion | None:
        if len(id) != _ID_LENGTH:  # A shorter text would match, and read, nearly all.
            return None
        found = await _read(self._database, "instr(input, ?)", id.encode(errors="replace"), -1)
        return next((x for x in found if x.question.id == id), None)


async def _read(database: Database, test: str, *values: object) -> list[OpenQuestion]:
    """The last value is the limit."""
    # After a deploy, a turn may wait for something else and never reach its old question.
    rows = await database.read(
        f"""SELECT input, mail.id, trace, path, mail.node, mail.key,
                   EXISTS (SELECT 1 FROM awaited WHERE node = mail.node AND key = mail.key)
            FROM steps INDEXED BY steps_by_awaited
                CROSS JOIN mail ON mail.id = steps.message CROSS JOIN nodes ON nodes.id = mail.node
            WHERE awaits = {AWAITS_PERSON} AND {test} AND NOT EXISTS (
                SELECT 1 FROM timers WHERE node = mail.node AND key = mail.key
                    AND name = '{WAIT_TIMER}' || mail.id AND NOT instr(timers.route, steps.name))
            ORDER BY steps.rowid LIMIT ?""",
        *values,
    )
    found = []
    for data, message, trace, path, node, key, has_mail in rows:
        wait: WaitInput = decode_wait(data)
        if question := wait.question:
            answered = bool(has_mail) and await _is_answered(database, node, key, question)
            times = wait.deadline - wait.seconds, wait.deadline
            found.append(OpenQuestion(question, message, trace, path, key, *times, answered))
    return found


async def _is_answered(database: Database, node: int, key: str, question: CallQuestion) -> bool:
    sql = "SELECT 1 FROM awaited WHERE node = ? AND key = ? AND route = ? AND instr(message, ?) LIMIT 1"
    return bool(await database.read(sql, node, key, question.route, question.id.encode()))
