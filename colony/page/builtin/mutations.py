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

_LATEST = 5
_FAULTS = 10


def masked_body(x: MutationRecord) -> str:
    """A mutation has params, and so the secrets that were typed into them."""
    try:
        data = json.loads(x.body) if x.body.lstrip().startswith("{") else tomllib.loads(x.body)
        masked = (mask := Mask()).value(data)
        return json.dumps(masked, indent=2, ensure_ascii=False, default=str) if mask.hidden else x.body
    except (ValueError, RecursionError):  # It was refused as unreadable, or the log has cut it short.
        return Mask().unreadable(x.body)


def mutation_entry(x: MutationRecord) -> Entry:
    faults = [(each["code"], each["place"], each["message"]) for each in x.details[:_FAULTS]]
    more = [f"and {counted(len(x.details) - _FAULTS, 'more fault')}"] * (len(x.details) > _FAULTS)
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
    latest = await record.ledger.mutations(limit=_LATEST + 1)
    entries = [mutation_entry(x) for x in reversed(latest[-_LATEST:])]
    if len(latest) <= _LATEST:
        return Listing(entries)
    return Listing(entries, f"These are the latest {_LATEST}.", Link("All mutations", {"find": "mutations"}))


extension = Extension(panels=[Panel("Mutation log", None, _latest, "Nothing has been submitted.", False)])
