"""Matching a search text against stored values. No I/O.

A string or a field name matches by substring, ignoring case. A number, `true`, `false` or `null` matches only
as a whole. A text with a quote or a backslash is also matched against the value's JSON: `"order": 17` works.
"""

import math
import re
from datetime import datetime
from typing import Any

import msgspec

from colony.codec import encode
from colony.ledger.batch import storable
from colony.ledger.large_bodies import LARGE_BODY
from colony.ledger.records import StoredMessage
from colony.ledger.search.prefilter import Clause, Prefilter
from colony.values import displayable, plain
from colony.values.packing import split_version

_CONSTANTS = {"true": True, "false": False, "null": None}
_NUMBER = re.compile(r"-?[0-9]{1,20}(\.[0-9]+)?(e[-+]?[0-9]{1,3})?")
_ID = re.compile(r"#?([0-9]{1,18})")
_PART_OF_A_TIME = re.compile(r"[-:.0-9tz]*[0-9][-:][0-9][-:.0-9tz]*")
_TIMESTAMPS = b"\xd6\xff", b"\xd7\xff", b"\xc7\x0c\xff"
"""How MessagePack begins a datetime."""
_JSON_SYNTAX = re.compile(r'\\u[0-9a-f]{0,4}|\\.?|[][{}",:\s]', re.IGNORECASE)
_NUMBER_OR_TIME = re.compile(r"[-+.0-9etz]*", re.IGNORECASE)


def json_line(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def number_in(text: str) -> int | float | None:
    if not (found := _NUMBER.fullmatch(text.lower())):
        return None
    return float(text) if found[1] or found[2] else int(text)


def _encodings(number: float) -> list[bytes]:
    whole = math.isfinite(number) and number == int(number) and -(1 << 63) <= number < 1 << 64
    return [encode(float(number)), *([encode(int(number))] if whole else ())]


class TextMatcher:
    def __init__(self, text: str) -> None:
        self._text = storable(text)
        self._folded = self._text.casefold()
        self._number = number_in(text)
        self._is_time = bool(_PART_OF_A_TIME.fullmatch(self._folded))
        self._is_json = '"' in text or "\\" in text
        self.id = int(found[1]) if (found := _ID.fullmatch(text)) else None
        """The envelope or the mutation that the text may name."""
        self.clause = self._clause()
        self._prefilter = Prefilter([self.clause])
        self._last_large = b"", False

    def _clause(self) -> Clause:
        if self._is_json:
            words = [x for x in _JSON_SYNTAX.split(self._text) if not _NUMBER_OR_TIME.fullmatch(x)]
            return [max((x for x in words if x.lower() not in "true false null"), key=len, default="")]
        forms: list[str | bytes] = [self._text]
        if self._number is not None:
            forms += _encodings(self._number)
        elif self.id is not None:
            forms.append(encode(self.id))
        if self._folded in _CONSTANTS:
            forms.append(encode(_CONSTANTS[self._folded]))
        return [*forms, *(_TIMESTAMPS if self._is_time else ())]

    def is_in(self, text: str) -> bool:
        return self._folded in text.casefold()

    def is_in_envelope(self, message: StoredMessage) -> bool:
        if message.id == self.id or self._folded in message.route.casefold():
            return True
        if not message.context and not message.hop:
            return False
        return any(self.is_in_value(x) for x in (message.context, message.hop) if x)

    def is_in_body(self, body: bytes) -> bool:
        if len(body) < LARGE_BODY:
            return self._is_in_body(body)
        if body != self._last_large[0]:  # Many messages in a row may share it.
            self._last_large = body, self._is_in_body(body)
        return self._last_large[1]

    def _is_in_body(self, body: bytes) -> bool:
        if not self._prefilter.passes(body):
            return False
        if self._is_json and self._is_in_json(displayable(body)):
            return True
        try:
            return self._is_in_parts(plain(split_version(body)[1]))
        except (ValueError, RecursionError):
            return False

    def is_in_value(self, value: Any) -> bool:
        return self._is_in_parts(value) or (self._is_json and self._is_in_json(value))

    def _is_in_json(self, value: object) -> bool:
        """With spaces after commas and colons as the page writes it, or without as commands do."""
        return self.is_in(json_line(value)) or self.is_in(msgspec.json.encode(value).decode())

    def _is_in_parts(self, value: Any) -> bool:
        parts = [value]
        for part in parts:
            if isinstance(part, str):
                if self._folded in part.casefold():
                    return True
            elif isinstance(part, dict):
                parts += part
                parts += part.values()
            elif isinstance(part, list | tuple):
                parts += part
            elif part is None or isinstance(part, bool):
                if _CONSTANTS.get(self._folded, ...) is part:
                    return True
            elif part == self._number or (
                self._is_time and isinstance(part, datetime) and self.is_in(json_line(part))
            ):
                return True
        return False
