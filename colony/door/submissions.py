"""The types that a program may submit to the door, and their encoding as JSON."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from colony.codec import to_plain
from colony.diff import Manifest, Mutation
from colony.door.error_codes import Code, DoorRefusal, refuse
from colony.door.parsing import too_deep

Submission = Mapping[str, Any] | Mutation | Manifest | str | bytes


def source_of(submission: object) -> bytes | DoorRefusal:
    """Return the submission as JSON, or a refusal if it cannot be encoded. The door logs that refusal too."""
    if isinstance(submission, bytes):
        return submission
    if isinstance(submission, str):
        return submission.encode(errors="surrogatepass")
    try:
        return json.dumps(submission, default=_plain, ensure_ascii=False).encode(errors="surrogatepass")
    except RecursionError:
        return too_deep("")
    except (TypeError, ValueError) as error:
        return refuse(Code.SCHEMA, "", f"this cannot be written as JSON: {error}")


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else msgspec.to_builtins(value, enc_hook=to_plain)
