"""The overview as lines of text, for `colony status`. No I/O."""

from collections.abc import Iterator

from colony.page.overview import Overview, PanelContent
from colony.page.record import Record
from colony.page.values import Button, Entry, Time, Value

NOTHING_NEEDED = "Nothing needs you."
_MAX_CHARACTERS = 300


def overview_lines(overview: Overview, record: Record) -> Iterator[str]:
    yield "WHAT NEEDS YOU" if overview.needs else NOTHING_NEEDED
    for panel in overview.needs:
        yield from _panel_lines(panel, record)
    for panel in overview.panels:
        yield ""
        yield from _panel_lines(panel, record)


def _panel_lines(panel: PanelContent, record: Record) -> Iterator[str]:
    listing = panel.listing
    yield f"{panel.title}, besides the {panel.above:,} above" if panel.above else panel.title
    width = max((len(x.badge.text) for x in listing.entries), default=0)
    for entry in listing.entries:
        yield f"  {entry.badge.text:<{width}}  {_entry_text(entry, record)}"
    if not listing.entries and panel.empty:
        yield f"  {panel.empty}"
    if listing.note:
        yield f"  {listing.note}" + f" See `{listing.command}`." * bool(listing.command)


def _entry_text(entry: Entry, record: Record) -> str:
    notes = [entry.note] if isinstance(entry.note, str) else entry.note
    when = [] if entry.at is None else [record.when(entry.at)]
    facts = "; ".join(filter(None, [*(_text(x, record) for x in notes), *when]))
    return _truncated(entry.title) + f"  ({facts})" * bool(facts)


def _text(value: Value, record: Record) -> str:
    match value:
        case str() | int():
            return _truncated(str(value))
        case Time(at, label):
            return f"{label} {record.when(at)}".strip()
        case Button():
            return ""
        case _:
            return _truncated(value.text)


def _truncated(text: str) -> str:
    return text if len(text) <= _MAX_CHARACTERS else f"{text[: _MAX_CHARACTERS - 3]}..."
