"""Fitting a push into the limits of one of Apprise's services."""

import json
from typing import Any

from apprise import NotifyFormat
from apprise.conversion import convert_between

from cells.alerts.sinks.apprise_job import AppriseJob
from cells.alerts.sinks.splitting import split
from colony.words import counted

MAX_PARTS = 5
_SHORT = 700
"""A service whose limit is below this gets one message, since each SMS costs money."""
_NTFY_BYTES = 4000
"""An ntfy server takes 4,096 by default, though Apprise would send it 7,800."""
_TITLE_MARKUP = 20
_COUNTER = len(" (1/5)")


def counts_plain_text(service: Any) -> bool:
    """Whether its limit is for the text without markup. In HTML, Apprise writes a space as `&nbsp;`."""
    return type(service).__name__ == "NotifyTelegram"


def messages_for(job: AppriseJob, service: Any) -> list[tuple[str, str]]:
    """Return the title and the body of each message."""
    markup, has_title = service.resolve_format(NotifyFormat.TEXT), service.title_maxlen > 0
    is_ntfy = type(service).__name__ == "NotifyNtfy"
    limit, lines = _NTFY_BYTES if is_ntfy else service.body_maxlen, service.body_max_line_count
    is_short = limit < _SHORT or lines > 0

    def size(text: str) -> int:
        if is_ntfy:  # Its request has a limit too, and there the text is JSON in ASCII.
            return len(json.dumps(text))
        if is_short or counts_plain_text(service):
            return len(text.encode("utf-16-le", "replace")) // 2
        # Other services count characters, UTF-16 units or bytes. Bytes are the largest of the three.
        marked_up: str = convert_between(NotifyFormat.TEXT, markup, text)  # type: ignore[no-untyped-call]
        return len(marked_up.encode(errors="replace"))

    def note(missing: str) -> str:
        if is_short:
            return f"... {job.rest}".rstrip()
        return f"\n({counted(len(missing), 'more character')}{f': {job.rest}' * bool(job.rest)})"

    title, text, room = job.title, job.text or job.title, limit
    if is_short and not has_title:
        title, text = "", f"{job.title}\n{job.text}".rstrip()
    elif has_title and len(title) > (longest := service.title_maxlen - _COUNTER):
        title = f"{title[: max(longest - 3, 1)]}..."
    if title and not is_ntfy and (not has_title or service.overflow_amalgamate_title):
        room = max(limit - size(title) - _COUNTER - _TITLE_MARKUP, limit // 4)

    def fits(part: str) -> bool:
        return len(part) <= room and size(part) <= room and (not lines or part.count("\n") < lines)

    parts = split(text, fits, 1 if is_short else MAX_PARTS, note)
    return [(title + f" ({n}/{len(parts)})" * (len(parts) > 1), part) for n, part in enumerate(parts, 1)]
