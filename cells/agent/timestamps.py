"""Parses timestamps in the formats that people and scripts write."""

import re
from datetime import datetime
from email.utils import parsedate_to_datetime

_YEAR_3000 = 32_503_680_000


def parse_time(text: str) -> float:
    """Read ISO 8601, RFC 2822 or seconds since the epoch. A time with no zone is the machine's."""
    text = text.strip()
    if re.fullmatch(r"@[0-9]+(\.[0-9]+)?|[0-9]{9,}(\.[0-9]+)?|0", text):
        if (at := float(text.lstrip("@"))) < _YEAR_3000:
            return at
        raise ValueError(f"{text:.40} is too large for seconds since the epoch; is it in milliseconds?")
    try:
        return datetime.fromisoformat(re.sub(r" ?(UTC|GMT|Z)$", "Z", text.upper())).timestamp()
    except (ValueError, OverflowError):
        pass
    # The parser for mail dates silently ignores a zone that it does not know.
    if re.search(r":\d\d (GMT|UTC|[+-]\d{4})$", text):
        try:
            return parsedate_to_datetime(text.replace(" -0000", " +0000")).timestamp()
        except ValueError:
            pass
    raise ValueError(f"{text!r:.60} is no time; write one like 2026-03-01T14:30:00+01:00, or epoch seconds")
