"""Shortening a log message for use as a title."""

import re
from functools import lru_cache

from cells.alerts.redaction import redact
from cells.watch.reading.access_log import request_in
from cells.watch.reading.message_shapes import LEVEL_WORDS

_LEVEL = re.compile(rf"(?:(?=\S*[\dA-Z|@-])\S+ +){{0,8}}?(?=\[?(?:{LEVEL_WORDS.upper()})\b)").match
_MESSAGE = re.compile(r'(?:"(?:msg|message)": ?|(?<!\S)msg=)"((?:[^"\\]|\\.)+)"').search
_CAUSE = re.compile(r'(?:"(?:err|error)": ?|(?<!\S)(?:err|error)=)"((?:[^"\\]|\\.)+)"').search
_NGINX_IDS = re.compile(r"(?<=\] )\d+#\d+: (?:\*\d+ )?")


@lru_cache(maxsize=64)  # A persistent error is quoted many times.
def headline(message: str) -> str:
    """Return the message for a title: redacted, short, and without the ids and fields before its words."""
    message = redact(message)
    if message[:1] == "{" and (request := request_in(message)):
        message = f"HTTP {request.status} for {request.site}{request.path}"
    elif found := _MESSAGE(message):
        message = f"{found[1]}: {cause[1]}" if (cause := _CAUSE(message)) else found[1]
    elif level := _LEVEL(message):
        message = message[level.end() :]
    return _NGINX_IDS.sub("", message, 1)[:120].strip()
