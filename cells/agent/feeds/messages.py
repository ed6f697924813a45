"""The message that the feeds cell emits, and its items."""

from msgspec import Struct

from colony import Message


class FeedItem(Struct, frozen=True):
    feed: str
    id: str
    title: str
    summary: str = ""
    link: str = ""
    published: float | None = None


class News(Message):
    """The items that one round of all feeds found for the first time."""

    items: list[FeedItem]
    unread: dict[str, str] = {}
    """The feeds that could not be read, each with the cause."""
    left_out: int = 0
