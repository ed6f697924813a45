"""The formats and patterns of strings, as regular expressions for llguidance.

Each format is narrow enough that pydantic takes all that it matches. llguidance's own are not: they allow
29 February in any year, a leap second, and a URL with no host.
"""

import functools
import re
import zoneinfo
from datetime import date, datetime, timedelta
from typing import Any

_HEX = "[0-9a-fA-F]"
_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_BY_FOUR = "(0[48]|[2468][048]|[13579][26])"
_DAY = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = f"({_YEAR}-{_DAY}|([0-9]{{2}}{_BY_FOUR}|{_BY_FOUR}00)-02-29)"
_MINUTE = "([01][0-9]|2[0-3]):[0-5][0-9]"
_SECOND = r":[0-5][0-9](\.[0-9]{1,6})?"
_ZONE = f"(Z|[-+]{_MINUTE})"
_HOURS, _MINUTES, _SECONDS = "[0-9]{1,5}H", "[0-9]{1,6}M", r"[0-9]{1,9}(\.[0-9]{1,6})?S"
_PERIOD = f"T({_HOURS}({_MINUTES})?({_SECONDS})?|{_MINUTES}({_SECONDS})?|{_SECONDS})"
_DAYS = "([0-9]{1,4}Y([0-9]{1,4}M)?([0-9]{1,6}D)?|[0-9]{1,4}M([0-9]{1,6}D)?|[0-9]{1,6}D)"

_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"({_OCTET}\.){{3}}{_OCTET}"
_GROUP = f"{_HEX}{{1,4}}"
_BITS4, _BITS6 = "/(3[0-2]|[12]?[0-9])", "/(12[0-8]|1[01][0-9]|[1-9]?[0-9])"


def _groups(low: int, high: int) -> str:
    some = f"{_GROUP}(:{_GROUP}){{{max(low - 1, 0)},{high - 1}}}" if high else ""
    return some if low or not high else f"({some})?"


_IPV6 = f"({_groups(8, 8)}|{'|'.join(f'{_groups(n, n)}::{_groups(0, 7 - n)}' for n in range(8))})"


def _ipv4_network() -> str:
    """The bits past the prefix are zero."""
    forms = [r"0\.0\.0\.0/0"]
    for bits in range(1, 33):
        whole, spare = (bits - 1) // 8, -bits % 8
        last = "|".join(map(str, range(0, 256, 2**spare))) if spare else _OCTET
        forms.append(rf"({_OCTET}\.){{{whole}}}({last})(\.0){{{3 - whole}}}/{bits}")
    return f"({'|'.join(forms)})"


def _ipv6_network() -> str:
    """The bits past the prefix are zero. A prefix that ends inside a group fixes that group's last digits."""
    forms = ["::/0", f"{_IPV6}/128"]
    for bits in range(1, 113):
        whole, spare = (bits - 1) // 16, -bits % 16
        digit = "".join(f"{x:x}" for x in range(0, 16, 2 ** (spare % 4)))
        last = f"{_HEX}{{0,{3 - spare // 4}}}[{digit}{digit.upper()}]{'0' * (spare // 4)}"
        forms.append(f"({_groups(0, whole)}|({_GROUP}:){{{whole}}}{last})::/{bits}")
    return f"({'|'.join(forms)})"


# No label has two hyphens in a row, as those of punycode do, and the last one is no number.
_LABEL = "[a-zA-Z0-9](-?[a-zA-Z0-9]){0,30}"
_HOST = rf"({_LABEL}\.){{0,6}}[a-zA-Z](-?[a-zA-Z0-9]){{0,30}}"
_URL_HOST = r"([a-zA-Z0-9_](-?[a-zA-Z0-9_]){0,62}\.){0,9}[a-zA-Z](-?[a-zA-Z0-9_]){0,62}"
_PORT = "(:([1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]|[1-9][0-9]{0,3}))?"
# With no apostrophe, which pydantic would lengthen to %27.
_PATH = f"([-a-zA-Z0-9._~!$&()*+,;=:@/?]|%{_HEX}{{2}})*"
_USER = "([-a-zA-Z0-9._~]{1,64}(:[-a-zA-Z0-9._~]{1,64})?@)?"
_SERVER = rf"://{_USER}({_URL_HOST}|{_IPV4}|\[{_IPV6}\]){_PORT}([/?]{_PATH})?(#{_PATH})?"
# Any scheme but "file", whose URLs have no user and no port.
_SCHEME = "([a-eg-z][a-z0-9+]{0,23}|f([a-hj-z0-9+][a-z0-9+]{0,22})?)"
_URI = f"({_SCHEME}{_SERVER}|file:///{_PATH}|(mailto|urn|tel|data):[+a-zA-Z0-9]{_PATH})"
_MAILBOX = r"[-+a-zA-Z0-9_'](\.?[-+a-zA-Z0-9_']){0,31}"
# The last label of an address is no reserved name.
_RESERVED = "arpa", "invalid", "local", "localhost", "onion", "test"


def _words_except(words: tuple[str, ...], start: str = "") -> str:
    """Match the rest of any word of 2 or more lowercase letters that begins with `start`, except `words`."""
    taken = sorted({word[len(start)] for word in words if word.startswith(start) and word != start})
    free = "".join(letter for letter in "abcdefghijklmnopqrstuvwxyz" if letter not in taken)
    forms = [
        f"[{free}][a-z]{{{0 if start else 1},15}}",
        *(x + _words_except(words, start + x) for x in taken),
    ]
    return f"({'|'.join(forms)}){'?' if len(start) > 1 and start not in words else ''}"


_EMAIL = rf"{_MAILBOX}@({_LABEL}\.){{1,3}}{_words_except(_RESERVED)}"


def _uuid(version: str, variant: str) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


def _base64(digit: str) -> str:
    return f"({digit}{{4}})*({digit}[AQgw]==|{digit}{{2}}[AEIMQUYcgkosw048]=)?"


@functools.cache
def _formats() -> dict[str, str]:
    networks = _ipv4_network(), _ipv6_network()
    return {
        "date": _DATE,
        "time": _MINUTE + _SECOND + _ZONE,
        "date-time": f"{_DATE}T{_MINUTE}{_SECOND}{_ZONE}",
        "time-local": f"{_MINUTE}({_SECOND})?",
        "date-time-local": f"{_DATE}[T ]{_MINUTE}({_SECOND})?",
        "time-any": f"{_MINUTE}({_SECOND})?{_ZONE}?",
        "date-time-any": f"{_DATE}[T ]{_MINUTE}({_SECOND})?{_ZONE}?",
        "duration": f"P({_DAYS}({_PERIOD})?|{_PERIOD}|[0-9]{{1,5}}W)",
        "uuid": _uuid(_HEX, _HEX),
        **{f"uuid{version}": _uuid(version, "[89abAB]") for version in "1345678"},
        "hostname": _HOST,
        "uri": _URI,
        "multi-host-uri": _SCHEME + _SERVER,
        "email": _EMAIL,
        "name-email": f"({_EMAIL}|[a-zA-Z]{{1,32}}( [a-zA-Z]{{1,32}}){{0,3}} <{_EMAIL}>)",
        "ipv4": _IPV4,
        "ipv6": _IPV6,
        "ipvanyaddress": f"({_IPV4}|{_IPV6})",
        "ipv4interface": f"{_IPV4}({_BITS4})?",
        "ipv6interface": f"{_IPV6}({_BITS6})?",
        "ipvanyinterface": f"({_IPV4}({_BITS4})?|{_IPV6}({_BITS6})?)",
        "ipv4network": networks[0],
        "ipv6network": networks[1],
        "ipvanynetwork": f"({'|'.join(networks)})",
        "base64": _base64("[a-zA-Z0-9+/]"),
        "base64url": _base64("[-a-zA-Z0-9_]"),
        "fraction": "-?[0-9]{1,19}(/[1-9][0-9]{0,18})?",
    }


def _format(schema: dict[str, Any]) -> str | None:
    """An unknown format is only an annotation, as JSON Schema has it."""
    name = schema.get("x-format", schema.get("format"))
    if name == "zoneinfo":
        return _one_of(_time_zones())
    if name == "binary" and "maxLength" in schema:  # pydantic counts bytes.
        return r"^[\x00-\x7f]*$"
    return f"^{_formats()[name]}$" if name in _formats() else None


@functools.cache
def _time_zones() -> list[str]:
    return sorted(zoneinfo.available_timezones())


def _one_of(texts: list[str]) -> str:
    escaped = (re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text) for text in texts)
    return f"^({'|'.join(escaped)})$"


def narrow_string(schema: dict[str, Any]) -> list[dict[str, Any]]:
    """Return schemas that together enforce the pattern and the format of `schema`."""
    patterns = [_format(schema), narrow_pattern(schema["pattern"]) if "pattern" in schema else None]
    if schema.get("format") in ("date", "date-time", "date-time-local"):
        for key, later in ("formatMinimum", True), ("formatMaximum", False):
            if key in schema:
                patterns.append(_from_day(date.fromisoformat(schema[key][:10]), later))
        if "x-when" in schema:
            # Today is neither past nor future, but some of its times are.
            later, days = schema["x-when"] == "future", timedelta(schema["format"] == "date")
            patterns.append(_from_day(datetime.now().astimezone().date() + (days if later else -days), later))
    return [{"pattern": pattern} for pattern in patterns if pattern is not None]


def _from_day(bound: date, later: bool) -> str:
    """Match the start of the dates from `bound` on, or of those up to it."""
    day = bound.isoformat()
    forms = [day]
    for at, digit in enumerate(day):
        if digit != "-" and digit != "09"[later]:
            forms.append(day[:at] + (f"[{int(digit) + 1}-9]" if later else f"[0-{int(digit) - 1}]"))
    return f"^({'|'.join(forms)})"


_WORD = r"\p{Alphabetic}\p{M}\p{N}\p{Pc}\p{Join_Control}"


def narrow_pattern(pattern: str) -> str:
    r"""llguidance's \d and \w are ASCII. Where a pattern excludes them, a validator excludes Unicode's."""

    def rewrite(found: re.Match[str]) -> str:
        if found[0].startswith("[^"):
            return re.sub(r"\\.", lambda x: {r"\d": r"\p{Nd}", r"\w": _WORD}.get(x[0], x[0]), found[0])
        return {r"\D": r"\P{Nd}", r"\W": f"[^{_WORD}]", r"\Z": "$"}.get(found[0], found[0])

    return re.sub(r"\\.|\[\^(?:\\.|[^\]\\])*\]", rewrite, pattern)


def key_pattern(names: dict[str, Any]) -> str | None:
    """Return the single pattern equivalent to a `propertyNames`, or None if it allows every key."""
    if "enum" in names or "const" in names:
        return _one_of([x for x in names.get("enum", [names.get("const")]) if isinstance(x, str)])
    patterns: list[str] = [part["pattern"] for part in narrow_string(names)]
    if names.keys() & {"minLength", "maxLength"}:
        patterns.append(f"^(?s:.{{{names.get('minLength', 0)},{names.get('maxLength', '')}}})$")
    if len(patterns) > 1 or names.keys() & {"anyOf", "oneOf", "allOf", "not", "$ref"}:
        raise ValueError(
            "its keys can be constrained by only one of an enum, a pattern, a format and a length"
        )
    return patterns[0] if patterns else None
