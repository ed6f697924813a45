"""Put a Hugging Face model into colony's cache.

This runs as a child process, `python -m colony.llm.hub.fetch NAME`, because a download cannot be
interrupted in a thread. Progress goes to standard error and the cause of a failure to standard output.
"""

import fcntl
import re
import signal
import sys
from pathlib import Path

from colony.llm.errors import ModelError
from colony.llm.hub.config_checks import conversion_error
from colony.llm.hub.convert import describe, write_gguf
from colony.llm.hub.gguf_selection import choose_gguf
from colony.llm.hub.repo import Repo
from colony.llm.model_files import cache_entry

_SHARD = re.compile(r"model(\.safetensors)?-\d+-of-\d+\.safetensors")


def fetch(name: str) -> None:
    """Make the cache entry of `name`. It appears by rename, so no reader sees half a file."""
    entry = cache_entry(name)
    entry.parent.mkdir(parents=True, exist_ok=True)
    with entry.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if entry.is_file():
            return
        # Use a fixed name, so that a file left by a killed process is replaced and does not pile up.
        partial = entry.with_suffix(".partial")
        partial.unlink(missing_ok=True)
        try:
            _build(name, partial)
            partial.replace(entry)
        finally:
            partial.unlink(missing_ok=True)


def _build(name: str, target: Path) -> None:
    repo_name, _, selector = name.partition(":")
    repo = Repo(repo_name)
    if parts := choose_gguf(repo.files, selector):
        first, *_ = [repo.get(part) for part in parts]
        target.symlink_to(first.absolute())
        return
    # Check the config and tokenizer files before downloading the weights.
    network = describe(repo)
    whole = [file for file in repo.files if file == "model.safetensors"]
    if not (weights := whole or [file for file in repo.files if _SHARD.fullmatch(file)]):
        raise conversion_error("it has no model.safetensors")
    write_gguf(network, [repo.get(file) for file in weights], target, repo_name)


def main(name: str) -> int:
    for stop in signal.SIGTERM, signal.SIGINT:
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        fetch(name)
    except Exception as error:
        cause = str(error) if isinstance(error, ModelError) else f"{type(error).__name__}: {error}"
        print(" ".join(cause.split()))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
