"""Encoding, decoding and hashing the values that cells store: state, rows, messages and step results."""

from colony.values.checked_codec import Codec, codec_of
from colony.values.hashing import fingerprint, hashed_name, under_every_name
from colony.values.keep_unknown_fields import unknown_fields
from colony.values.parts import SCALARS
from colony.values.untyped import displayable, plain

__all__ = [
    "SCALARS",
    "Codec",
    "codec_of",
    "displayable",
    "fingerprint",
    "hashed_name",
    "plain",
    "under_every_name",
    "unknown_fields",
]
