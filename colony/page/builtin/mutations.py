"""The mutation log."""

import json
import tomllib
from collections.abc import Sequence

from colony.ledger.views import MutationRecord
from colony.page.builtin.masking import Mask
from colony.page.extension import Extension, Panel
from colony.page.record import Record
from colony.page.values import Badge, Block, Entry, Link, Listing, Value, Verbatim
from colony.words import counted

_MAX_SHOWN = 5
_MAX_FAULTS_SHOWN = 10


def masked_body(x: MutationRecord) -> str:
    """Return the mutation's body with secrets hidden. Its params may contain some."""
    try:
        data = json.loads(x.body) if x.body.lstrip().startswith("{") else tomllib.loads(x.body)
        masked = (mask := Mask()).value(data)
        return json.dumps(masked, indent=2, ensure_ascii=False, default=str) if mask.hidden else x.body
    except (ValueError, RecursionError):  # It was refused as unreadable, or the log truncated it.
        return Mask().unreadable(x.body)


def mutation_entry(x: MutationRecord) -> Entry:
    faults = [(each["code"], each["place"], each["message"]) for each in x.details[:_MAX_FAULTS_SHOWN]]
    more = [f"and {counted(len(x.details) - _MAX_FAULTS_SHOWN, 'more fault')}"] * (
        len(x.details) > _MAX_FAULTS_SHOWN
    )
    facts: list[Sequence[Value]] = [("Digest", Verbatim(x.digest)), ("Body", Verbatim(masked_body(x)))]
    return Entry(
        str(x.id),
        Badge(x.error_code, "bad") if x.error_code else Badge("committed", "good"),
        f"Mutation {x.id} by {x.requester}",
        f"revision {x.revision}",
        x.at,
        [*[Block("Faults", ("Code", "Place", "Cause"), faults, more)] * bool(faults), Block("", (), facts)],
        link={"mutation": x.id},
    )


async def _latest(record: Record) -> Listing:
    latest = await record.ledger.mutations(limit=_MAX_SHOWN + 1)
    entries = [mutation_entry(x) for x in reversed(latest[-_MAX_SHOWN:])]
    if len(latest) <= _MAX_SHOWN:
        return Listing(entries)
    return Listing(
        entries, f"These are the latest {_MAX_SHOWN}.", Link("All mutations", {"find": "mutations"})
    )


extension = Extension(panels=[Panel("Mutation log", None, _latest, "Nothing has been submitted.", False)])
