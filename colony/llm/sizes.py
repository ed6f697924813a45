"""Parse and format sizes in bytes, such as 24GiB."""

import os
import re
from typing import NamedTuple

from colony.llm.errors import InvalidValue

MIB, GIB = 2**20, 2**30

_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,18})?) ?(?:([KMGT])(i?))?B?", re.IGNORECASE | re.ASCII)


class DeviceHostBytes(NamedTuple):
    device: int
    """Bytes on the GPU if there is one, or else in RAM."""
    host: int
    """Bytes in RAM beside a GPU."""


def parse_size(text: str, what: str) -> int:
    if not (found := _SIZE.fullmatch(text.strip())):
        raise InvalidValue(f"{what} is {text!r:.80}; write a size such as 24GiB, 500MB or 0")
    number, prefix, binary = found.groups()
    if not prefix and text.strip()[-1].isdigit() and 0 < float(number) < 1024:
        raise InvalidValue(f"{what} is {number}, which has no unit; did you mean {number}GiB?")
    power = "KMGT".index(prefix.upper()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def size_from_environment(variable: str) -> int | None:
    text = os.environ.get(variable)
    return parse_size(text, variable) if text else None
