"""Download the header of a Hugging Face model, without its weights. A dry run reads only the header."""

import os
import tempfile
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path

from colony.llm.errors import ModelError, NoSuchFile
from colony.llm.hub.convert import describe, write_header
from colony.llm.hub.gguf_selection import choose_gguf
from colony.llm.hub.repo import Repo
from colony.llm.llama.ggml import MAX_HEADER_BYTES, read_layout
from colony.llm.model_files import cache_entry
from colony.llm.sizes import MIB


def fetch_header(name: str) -> Path:
    """Return the header of the model's file, or of the first of its parts with the others beside it."""
    folder = cache_entry(name).with_suffix(".header")
    try:
        if not folder.is_dir():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                (partial := Path(scratch, "header")).mkdir()
                _build(name, partial)
                with suppress(OSError):  # Another process was first.
                    partial.rename(folder)
        return min(folder.iterdir())
    except Exception as error:  # The hub's client lets the errors of its HTTP library through.
        kind = NoSuchFile if isinstance(error, NoSuchFile) else ModelError
        raise kind(f"cannot get the header of {name}: {' '.join(str(error).split())}") from error


def _build(name: str, folder: Path) -> None:
    repo_name, _, selector = name.partition(":")
    repo = Repo(repo_name)
    try:
        parts = choose_gguf(repo.files, selector)
        network = None if parts else describe(repo)
    except ModelError as error:
        raise (NoSuchFile if repo.has_full_listing else ModelError)(str(error)) from error
    for part in parts:
        _read_header(repo.stream(part), folder / Path(part).name)
    if network:
        write_header(network, folder / "model.gguf", repo_name)


def _read_header(chunks: Generator[bytes, None, None], target: Path) -> None:
    """A header does not state its own length, so read on until it parses."""
    parse_at = MIB
    with closing(chunks), target.open("wb", buffering=0) as file:
        for chunk in chunks:
            file.write(chunk)
            if file.tell() >= parse_at:
                if read_layout(target) or parse_at >= MAX_HEADER_BYTES:
                    break
                parse_at *= 2
    if not (layout := read_layout(target)):
        raise ModelError(
            f"{target.name} does not begin with a GGUF header of {MAX_HEADER_BYTES // MIB} MiB or less"
        )
    os.truncate(target, layout.header_bytes)
