"""The hashes that `colony freshcheck` keeps from one run to the next."""

import os
import tempfile
from pathlib import Path

import msgspec

from cells.agent.rot.content_age import HashRecord
from cells.text import cause
from colony import ColonyError

MAX_HASHES = 50_000


def default_file() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "colony", "hashes.json")


def key_of(file: str) -> str:
    return Path(file).expanduser().resolve().as_uri()


def load(file: Path) -> dict[str, HashRecord]:
    try:
        return msgspec.json.decode(file.read_bytes(), type=dict[str, HashRecord])
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, msgspec.DecodeError) as error:
        raise ColonyError(
            f"cannot read the hashes in {file} ({cause(error)}); name another --hashes"
        ) from None


def save(file: Path, seen: dict[str, HashRecord]) -> None:
    """Add to what the file holds now, since another run may have written it meanwhile."""
    latest = sorted((load(file) | seen).items(), key=lambda entry: entry[1].looked)[-MAX_HASHES:]
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
        draft.write(msgspec.json.encode(dict(latest)))
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(file)
