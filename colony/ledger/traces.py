"""Reading one trace out of the record."""

from colony.codec import decoder
from colony.ledger.batch import pack_traces
from colony.ledger.bodies import decode_segment
from colony.ledger.database import Database
from colony.ledger.records import TurnRecord
from colony.ledger.views import Hop
from colony.values import displayable

_decode_turns = decoder(list[TurnRecord])
_LARGEST = (1 << 63) - 1


class Traces:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def hops(self, trace: int, limit: int) -> list[Hop]:
        if not 0 < trace <= _LARGEST:
            return []
        segments = await self._database.read(
            """SELECT id FROM segments INDEXED BY segments_by_trace
               WHERE last_id >= ?1 AND oldest_trace <= ?1 AND instr(traces, ?2) ORDER BY id""",
            trace,
            pack_traces(trace),
        )
        hops: dict[int, Hop] = {}
        for (segment,) in segments:
            sql = "SELECT letters, turns FROM segments WHERE id = ?"
            if not (rows := await self._database.read(sql, segment)):
                continue  # It has just given way to the quota.
            [(messages, turns)] = rows
            for message in decode_segment(messages):
                if message.trace == trace and (len(hops) < limit or message.id in hops):
                    hops[message.id] = Hop(message.envelope(), message.at, displayable(message.body))
            for turn in _decode_turns(turns):
                if (hop := hops.get(turn.message)) and turn.dropped:
                    hop.outcome = "dropped"
                elif hop:
                    hop.outcome, hop.seconds = "handled", turn.seconds
        for number, code in await self._database.read(
            "SELECT id, code FROM dead_letters WHERE trace = ?", trace
        ):
            if hop := hops.get(number):
                hop.outcome, hop.code = "dead", code
        return list(hops.values())
