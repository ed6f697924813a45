"""Convert the fields of the search form to a `Search`. No I/O."""

import math
from datetime import UTC, datetime, tzinfo
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from colony.errors import ColonyError
from colony.page import Search
from colony.tables import MAX_KEY_CHARACTERS

_Text = Annotated[str, Meta(max_length=MAX_KEY_CHARACTERS)]


class SearchForm(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    find: str
    cell: _Text = ""
    type: _Text = ""
    key: _Text = ""
    text: _Text = ""
    since: _Text = ""
    until: _Text = ""
    after: _Text = ""

    def search(self, zone: tzinfo | None) -> Search:
        since = _parse_time("since", self.since, zone) if self.since else -math.inf
        until = _parse_time("until", self.until, zone) if self.until else math.inf
        if until <= since:
            raise ColonyError("the time under Until must come after the one under Since")
        return Search(
            self.cell.strip(), self.type.strip(), self.key, self.text.strip(), since, until, self.after
        )

    def as_shown(self, zone: tzinfo | None) -> "SearchForm":
        """Normalize the times. A browser leaves a time field blank if its value has any other format."""
        return replace(self, since=_as_field_value(self.since, zone), until=_as_field_value(self.until, zone))


def _as_field_value(text: str, zone: tzinfo | None) -> str:
    try:
        local = datetime.fromtimestamp(_parse_time("", text, zone), UTC).astimezone(zone)
    except (ColonyError, ValueError, OverflowError, OSError):
        return ""
    return local.replace(tzinfo=None).isoformat(timespec="seconds" if local.second else "minutes")


def _parse_time(name: str, text: str, zone: tzinfo | None) -> float:
    try:
        given = datetime.fromisoformat(text.strip())
        return (given if given.tzinfo else given.replace(tzinfo=zone)).timestamp()
    except (ValueError, OverflowError, OSError):
        raise ColonyError(f"{name} is {text!r:.80}; write a time such as 2026-01-31T18:30") from None
