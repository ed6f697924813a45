"""The file beside a colony.db from which `colony open` learns where its server is."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from colony.errors import ColonyError
from colony.ledger.private_files import sidecar_path


class ServerAddress(msgspec.Struct, frozen=True):
    url: str
    key: str
    """Not the access token: after `kill -9` the file stays, and another program may have taken the port."""


@contextmanager
def published(database: Path, server: ServerAddress) -> Iterator[None]:
    file = sidecar_path(database, ".page")
    try:
        file.unlink(missing_ok=True)
        with open(file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.write(msgspec.json.encode(server))
    except OSError as error:
        raise ColonyError(f"cannot write {file}: {error.strerror}") from None
    process = os.getpid()
    try:
        yield
    finally:
        if os.getpid() == process:  # A forked child must not delete its parent's file.
            file.unlink(missing_ok=True)


def read_server_address(database: Path) -> ServerAddress | None:
    file = sidecar_path(database, ".page")
    try:
        return msgspec.json.decode(file.read_bytes(), type=ServerAddress)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
    except OSError as error:
        raise ColonyError(f"cannot read {file}: {error.strerror}") from None
