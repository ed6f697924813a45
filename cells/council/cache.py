"""A disk cache of slow model results, shared by all of this user's colonies. It is safe to delete."""

import logging
import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from colony import Context
from colony.llm import ModelSpec, cache_folder

T = TypeVar("T")

_log = logging.getLogger("colony.council")


def folder() -> Path:
    return cache_folder() / "council"


def read(name: str, shape: type[T]) -> T | None:
    try:
        return msgspec.msgpack.decode((folder() / name).read_bytes(), type=shape)
    except (OSError, msgspec.DecodeError):
        return None


def write(name: str, value: object) -> None:
    temporary = folder() / f"{name}.{os.getpid()}"
    try:
        temporary.parent.mkdir(parents=True, exist_ok=True)
        temporary.write_bytes(msgspec.msgpack.encode(value))
        temporary.replace(folder() / name)
    except OSError as error:
        _log.warning("cannot write to %s, so this work is done again at the next start: %s", folder(), error)


async def is_real(ctx: Context[Any], spec: ModelSpec) -> bool:
    """Load the model, and return False if it is a scripted one."""
    return bool(spec.endpoint or (await ctx.model(spec).footprint()).weights_bytes)
