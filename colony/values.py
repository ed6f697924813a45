"""Stored values: what one turn writes, the next turn and the next boot read back."""

import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any

from colony.codec import decoder, encode


class Codec:
    """Encodes and decodes the values of one type."""

    def __init__(self, wanted: Any) -> None:
        self.encode: Callable[[Any], bytes] = encode
        self.decode: Callable[[bytes], Any] = decoder(wanted)


codec_of: Callable[[Any], Codec] = cache(Codec)


def unknown_fields(wanted: Any, stored: bytes) -> Callable[[bytes], bytes] | None:
    """Return a function that adds to a new encoding the stored fields that `wanted` lacks, if there are any."""
    known = wanted.__struct_encode_fields__
    unknown = {name: value for name, value in plain(stored).items() if name not in known}
    return (lambda data: encode(plain(data) | unknown)) if unknown else None


def plain(data: bytes) -> Any:
    """Decode without the class, for conditions, scripts and display."""
    return decoder(Any)(data)


def fingerprint(value: object) -> bytes:
    """Return a hash that is the same for equal values, in every process."""
    return hashlib.sha256(encode(value)).digest()
