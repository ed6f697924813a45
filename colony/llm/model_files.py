"""Resolve a model's name to its file on disk. Nothing here uses the network."""

import functools
import importlib.util
import os
import re
from pathlib import Path
from urllib.parse import quote

from colony.llm.spec import ModelSpec

_HUB_NAME = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}(:[\w.+/-]+)?", re.ASCII)
_LONGEST_HUB_NAME = 200
_FIRST_PART = re.compile(r"(.*)-00001-of-(\d{5})\.gguf")
_MODULES_OF_THE_EXTRA = "llama_cpp", "llguidance", "gguf", "huggingface_hub"

INSTALL_LLAMA = "pip install 'colony-cells[llama]'"


@functools.cache
def has_llama() -> bool:
    """Whether the extra `llama` is installed, which a model needs unless it is behind an endpoint."""
    return all(map(importlib.util.find_spec, _MODULES_OF_THE_EXTRA))


def why_no_llama(name: str) -> str | None:
    if has_llama():
        return None
    return (
        f"{name} is a local model, which needs llama.cpp: {INSTALL_LLAMA}, or name an endpoint that serves it"
    )


def why_unusable(spec: ModelSpec) -> str | None:
    """Return a one-line reason if a quick check, which loads nothing, shows that `spec` cannot be opened."""
    if spec.endpoint is None:
        return why_no_llama(spec.name) or why_missing(spec.name)
    if spec.api_key_env is not None and not os.environ.get(spec.api_key_env):
        return f"the key for {spec.endpoint} is missing; set the environment variable that api_key_env names"
    return None


def why_missing(name: str) -> str | None:
    """Return a one-line reason if `name` is neither an existing file nor a valid Hugging Face name."""
    if _local_file(name) is not None:
        return None
    if name.startswith(("/", ".", "~")) or (name.lower().endswith(".gguf") and ":" not in name):
        where = "" if name.startswith(("/", "~")) else " in the working directory"
        return (
            f"there is no model file {name!r}{where}; name a GGUF file, or a Hugging Face model as owner/repo"
        )
    if not _HUB_NAME.fullmatch(name) or len(_cache_key(name)) > _LONGEST_HUB_NAME:
        return f"{name!r} is neither a GGUF file nor a Hugging Face name (owner/repo, or owner/repo:quant)"
    return None


def find(name: str) -> Path | None:
    """Return the GGUF file that `name` stands for, if it is on this machine."""
    if local := _local_file(name):
        return local
    entry = cache_entry(name)
    if not entry.is_file():
        return None
    # Follow one link only: llama.cpp looks for the other parts of a split model beside the given path.
    return entry.readlink() if entry.is_symlink() else entry


def file_parts(path: Path) -> list[Path]:
    """Return all the files of the model that begins in `path`."""
    if not (split := _FIRST_PART.fullmatch(path.name)):
        return [path]
    later = range(2, int(split[2]) + 1)
    return [path, *(path.with_name(f"{split[1]}-{n:05}-of-{split[2]}.gguf") for n in later)]


def file_identity(path: Path) -> tuple[int, int, int, int]:
    """Return a key that is the same for all paths to one file, until the file is changed or replaced."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def cache_entry(name: str) -> Path:
    """Return where a Hugging Face model is kept: a converted file, or a link into Hugging Face's cache."""
    return cache_folder() / "models" / f"{_cache_key(name)}.gguf"


def cache_folder() -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (root if root.is_absolute() else Path.home() / ".cache") / "colony"


def _cache_key(name: str) -> str:
    return quote(name.replace("/", "--", 1), safe=":")


def _local_file(name: str) -> Path | None:
    try:
        path = Path(name).expanduser()
        return path if path.is_file() else None
    except (OSError, RuntimeError):  # Too long, forbidden, or under the home of an unknown user.
        return None
