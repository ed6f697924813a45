"""Stored records of step runs and model calls. Field order is part of the file format: only append."""

import zlib
from typing import Literal

from msgspec import Struct

from colony.codec import decoder, encode

CallOutcome = Literal["done", "invalid", "failed", "cancelled"]
"""`invalid`: the model answered, but not with what was asked for."""


class StepRun(Struct, array_like=True, gc=False):
    """One run of a `ctx.step`. Its arguments and its result may be credentials, and are not kept."""

    name: str
    at: float
    """When it began."""
    outcome: Literal["done", "failed", "interrupted", "replayed"]
    seconds: float | None = None
    error: str = ""


class ModelCall(Struct, array_like=True, frozen=True):
    at: float
    """When it ended."""
    model: str
    seconds: float
    prompt_tokens: int = 0
    reused_tokens: int = 0
    output_tokens: int = 0
    first_token_seconds: float | None = None
    evictions: int | None = None
    restored_tokens: int = 0
    reasoning_tokens: int = 0
    trimmed_messages: int = 0
    preemptions: int = 0
    kind: str = ""
    """The name of the method of `Model` that makes such a request."""
    lane: str | None = None
    outcome: CallOutcome = "done"
    error: str = ""
    truncated: bool = False
    text: Literal["kept", "off", "rehearsal", "older"] = "older"
    """Whether its `CallText` was stored, or why not. A stored text may have been deleted since."""


class CallText(Struct, array_like=True, frozen=True):
    """The prompt, settings and reply of a model call. Each part is a label and a text."""

    prompt: list[tuple[str, str]]
    asked: list[tuple[str, str]]
    reply: list[tuple[str, str]]
    left_out: int = 0
    """How many characters were cut."""


_decode_text = decoder(CallText)


def pack_text(text: CallText) -> bytes:
    return zlib.compress(encode(text), 1)


def unpack_text(data: bytes) -> CallText:
    text: CallText = _decode_text(zlib.decompress(data))
    return text
