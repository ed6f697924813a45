"""Split a text that is too long for one Telegram message."""

from cells.alerts.sinks import splitting

MAX_LENGTH = 4096
"""In UTF-16 code units, as Telegram counts."""
MAX_PARTS = 10


def fits(text: str) -> bool:
    return len(text.encode("utf-16-le", "replace")) <= 2 * MAX_LENGTH


def split(text: str) -> list[str]:
    return splitting.split(
        text, fits, MAX_PARTS, lambda rest: f"\n({len(rest):,} more characters were not sent.)"
    )
