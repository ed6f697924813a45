"""Parses a feed into items: RSS, Atom, JSON, or a command's lines. No I/O."""

import calendar
import hashlib
import html
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from cells.agent.feeds.messages import FeedItem
from cells.agent.timestamps import parse_time
from cells.alerts.redaction import redact
from cells.text import one_line

MAX_ITEMS = 2000

_LISTS = "items", "entries", "results", "data", "hits", "articles"
_FIELDS = {
    "id": ("id", "guid", "uuid", "objectID"),
    "title": ("title", "name", "headline", "subject"),
    "summary": ("summary", "content_text", "description", "text", "body", "content_html", "content"),
    "link": ("html_url", "url", "link", "external_url"),
    "published": ("date_published", "published", "published_at", "created_at", "date", "time", "updated"),
}
_TAG = re.compile(r"</?[A-Za-z!][^<>]*>")


def parse(feed: str, data: bytes, content_type: str, place: str, *, lines: bool) -> list[FeedItem]:
    """Raise `ValueError` if the data is not a feed. `place` is the dotted path to a JSON document's list."""
    text = data.decode("utf-8-sig", "replace").strip()
    if re.match(r"\{|\[\s*([\[\]{\"]|$)", text):
        entries = _of_json(text, place)
    elif text.startswith("<") or not lines:
        entries = _of_xml(data, content_type)
    else:
        entries = ({"title": line} for line in text.splitlines() if line.strip())
    items: dict[str, FeedItem] = {}
    for entry in entries:
        item = _item(feed, entry)
        items.setdefault(item.id, item)
        if len(items) > MAX_ITEMS:
            raise ValueError(f"it lists over {MAX_ITEMS:,} items")
    return list(items.values())


def _of_xml(data: bytes, content_type: str) -> Iterator[dict[str, Any]]:
    import feedparser  # type: ignore[import-untyped]

    # Pass a stream, or feedparser would treat the bytes as a file name.
    headers = {"content-type": content_type} if content_type else {}
    parsed = feedparser.parse(
        io.BytesIO(data.lstrip()), response_headers=headers, resolve_relative_uris=False
    )
    if not parsed.get("version"):
        raise ValueError("it is not RSS, Atom or JSON" if data.strip() else "it is empty")
    if not parsed.entries and hasattr(fault := parsed.get("bozo_exception"), "getLineNumber"):
        raise ValueError(f"its XML breaks at line {fault.getLineNumber()}: {fault.getMessage()}")
    for entry in parsed.entries:
        stamp = dict.get(entry, "published_parsed") or dict.get(entry, "updated_parsed")
        fields = {name: entry.get(name) for name in ("id", "title", "summary", "link")}
        yield fields | {"published": calendar.timegm(stamp) if stamp else None}


def _of_json(text: str, place: str) -> Iterator[dict[str, Any]]:
    try:
        try:
            document = json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
            document, place = [json.loads(line) for line in text.split("\n") if line.strip()], ""
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its JSON is broken: {error}") from None
    for key in filter(None, place.split(".")):
        if not isinstance(document, dict) or key not in document:
            raise ValueError(f"its JSON has no {place!r}")
        document = document[key]
    if isinstance(document, dict):
        listed = next((document[key] for key in _LISTS if isinstance(document.get(key), list)), None)
        document = [document] if listed is None and _first(document, "title") else listed
    if not isinstance(document, list):
        raise ValueError('its JSON has no list of items; say where that is, as in items = "data.posts"')
    for entry in document:
        fields = {name: _first(entry, name) for name in _FIELDS} if isinstance(entry, dict) else {}
        if not (fields.get("title") or fields.get("summary")):
            fields["title"] = entry if isinstance(entry, str) else json.dumps(entry, ensure_ascii=False)
        yield fields


def _first(entry: dict[str, Any], field: str) -> str:
    return next(
        (str(entry[key]) for key in _FIELDS[field] if isinstance(entry.get(key), str | int | float)), ""
    )


def _item(feed: str, entry: dict[str, Any]) -> FeedItem:
    title, summary, link = (str(entry.get(name) or "") for name in ("title", "summary", "link"))
    identity = str(entry.get("id") or f"{link} {title or summary}").strip()
    published = None
    with suppress(ValueError):
        published = parse_time(str(entry.get("published") or ""))
    summary = html.unescape(_TAG.sub(" ", summary[:8000]))
    title, summary = (one_line(redact(part[:2000]), 300) for part in (html.unescape(title[:2000]), summary))
    digest = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:16]
    return FeedItem(
        feed, digest, title or summary, summary if title else "", one_line(redact(link[:500]), 500), published
    )
