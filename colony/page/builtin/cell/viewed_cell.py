"""The cell that a page shows, with methods to link to its parts and to format its values."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import anyio.to_thread
from msgspec import Meta, Struct

from colony.graph import Node
from colony.ledger.cell_contents import MAX_COUNTED, CellContents, KeyScope, StoredValue
from colony.ledger.records import Address
from colony.page.builtin.masking import Mask
from colony.page.record import Record
from colony.page.values import Block, Link, Value, Verbatim
from colony.values import displayable
from colony.words import counted

MAX_PREVIEW_BYTES = 16 << 10
CHARACTERS_PER_PAGE = 200_000

Part = Literal["params", "state", "tables", "keys", "mail", "kept", "timers", "failures"]


class CellQuery(Struct, frozen=True):
    cell: Annotated[str, Meta(max_length=4096)]
    key: Annotated[str, Meta(max_length=1024)] = ""
    show: Part | None = None
    table: str | None = None
    row: str | None = None
    message: Annotated[int, Meta(ge=0, le=(1 << 63) - 1)] = 0
    after: str | None = None
    """The last key, table or row on the previous page."""
    skip: Annotated[int, Meta(ge=0, le=1 << 40)] = 0
    reverse: bool = False


@dataclass(frozen=True)
class ViewedCell:
    record: Record
    node: Node
    removed_in: int | None
    query: CellQuery
    mask: Mask

    @property
    def contents(self) -> CellContents:
        return self.record.ledger.contents

    @property
    def address(self) -> Address:
        return self.node.id, self.query.key

    @property
    def key_scope(self) -> KeyScope:
        return self.node.id, self.query.key or None

    def link(self, text: str, **more: str | int) -> Link:
        key = {"key": self.query.key} if self.query.key else {}
        return Link(text, {"cell": self.node.path, **key, **more})

    def preview(self, value: StoredValue, characters: int, *, indent: bool = False) -> tuple[Verbatim, bool]:
        """Return the start of a value, and whether that is all of it."""
        if value.data is None:
            return Verbatim(f"({value.size:,} bytes)"), False
        text = self.mask.scrub(as_text(displayable(value.data), indent=indent))
        return Verbatim(shortened(text, characters), whole=True), len(text) <= characters

    async def full_value(self, value: StoredValue, **address: str | int) -> Block:
        """Show a value in full. A very long one takes several pages."""

        def write() -> str:
            return self.mask.scrub(as_text(displayable(value.data or b""), indent=True))

        text = write() if value.size <= MAX_PREVIEW_BYTES else await anyio.to_thread.run_sync(write)
        return self.long_text(text, **address)

    def long_text(self, text: str, **address: str | int) -> Block:
        shown = text[self.query.skip : self.query.skip + CHARACTERS_PER_PAGE]
        note = self.paging("Characters", len(shown), len(text), CHARACTERS_PER_PAGE, exact=True, **address)
        return Block("", (), [[Verbatim(shown, whole=True)]] if shown else [], note)

    def paging(
        self, what: str, shown: int, total: int, step: int, /, exact: bool = False, **address: str | int
    ) -> Sequence[Value]:
        """Say which part of a list is shown, with links to the parts before and after it."""
        skip, is_capped = self.query.skip, total > MAX_COUNTED and not exact
        if not skip and shown >= total:
            return ()
        total_text = f"over {MAX_COUNTED:,}" if is_capped else f"{total:,}"
        return [
            f"{what} {skip + 1:,} to {skip + shown:,} of {total_text}"
            if shown
            else f"This page is past the end. The total is {total_text}",
            *([self.link("Previous", **address, skip=max(min(skip, total) - step, 0))] if skip else ()),
            *(
                [self.link("Next", **address, skip=skip + shown)]
                * (skip + shown < total or is_capped)
                * bool(shown)
            ),
        ]


def as_text(value: object, *, indent: bool = False) -> str:
    """Format as JSON, but with NaN and bytes as Python writes them. A short value takes one line."""
    line = json.dumps(value, ensure_ascii=False, default=_not_json)
    return (
        json.dumps(value, ensure_ascii=False, default=_not_json, indent=2) if indent and line[100:] else line
    )


def _not_json(value: object) -> str:
    return repr(value) if isinstance(value, bytes) else str(value)


def shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[:characters]}…"


def capped_count(count: int, noun: str) -> str:
    return counted(count, noun) if count <= MAX_COUNTED else f"over {counted(MAX_COUNTED, noun)}"
