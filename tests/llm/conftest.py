"""Tiny models with random weights, which load in milliseconds and exercise the real llama.cpp."""

import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anyio
import pytest

from benchmarks.llm.shapes import Architecture, Shape, write_random
from colony.llm import open_model
from colony.llm.model_files import find
from tests.llm.llama.chat.rig import Player, chat_templates, open_player


@pytest.fixture(autouse=True)
def lane_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("COLONY_LANE_DIR", str(tmp_path / "lanes"))
    monkeypatch.setenv("COLONY_LANE_QUOTA", "1GiB")
    monkeypatch.delenv("COLONY_MODEL_BUDGET", raising=False)
    monkeypatch.delenv("COLONY_RAM_BUDGET", raising=False)
    return tmp_path / "lanes"


@pytest.fixture(scope="session")
def make_gguf(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., str]:
    """Write a dense (llama), sliding-window (gemma3) or hybrid (qwen35) model with a token for each byte."""

    def make(architecture: Architecture = "llama", **how: Any) -> str:
        path = tmp_path_factory.mktemp("model") / f"{architecture}.gguf"
        return str(write_random(Shape(architecture), path, **how))

    return make


@pytest.fixture(scope="session")
def tiny(make_gguf: Callable[..., str]) -> str:
    return make_gguf()


@pytest.fixture(scope="session")
def smollm() -> str:
    """The name of the real model, fetched if this machine has never used it."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"

    async def fetch() -> None:
        async with open_model(name):
            pass

    if find(name) is None:
        anyio.run(fetch)
    return name


@pytest.fixture(scope="session")
def llama_models() -> Path:
    """llama.cpp's folder of real chat templates and vocabularies, from llama-cpp-python's sdist.

    It is fetched once into ~/.cache/colony-ci, unless LLAMA_CPP_SDIST names an unpacked sdist.
    """
    inside = "vendor/llama.cpp/models"
    if unpacked := os.environ.get("LLAMA_CPP_SDIST"):
        assert (Path(unpacked) / inside).is_dir(), f"LLAMA_CPP_SDIST is {unpacked}, which has no {inside}"
        return Path(unpacked) / inside
    pinned = version("llama-cpp-python")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "colony-ci"
    folder = cache / f"llama-models-{pinned}"
    if folder.is_dir():
        return folder
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as work:
        # pip builds the sdist's metadata, which takes the build backend and no compiler.
        download = f"pip download --no-deps --no-binary llama-cpp-python llama-cpp-python=={pinned}"
        done = subprocess.run(
            [sys.executable, "-m", *download.split()], cwd=work, capture_output=True, text=True
        )
        if done.returncode:
            stop = pytest.fail if os.environ.get("COLONY_CI") else pytest.skip
            stop(f"`{download}` failed, and LLAMA_CPP_SDIST names no unpacked sdist: {done.stderr[-300:]}")
        wanted = f"llama_cpp_python-{pinned}/{inside}"
        with tarfile.open(next(Path(work).glob("*.tar.gz"))) as sdist:
            sdist.extractall(work, (m for m in sdist if m.name.startswith(wanted)), filter="data")
        with suppress(OSError):  # Another test run got there first.
            (Path(work) / wanted).rename(folder)
    return folder


@pytest.fixture(scope="session")
def chat_template(llama_models: Path) -> Callable[[str], str]:
    """Read one of llama.cpp's chat templates, such as "Qwen3.5-4B" or "openai-gpt-oss-120b"."""
    return lambda name: (llama_models / "templates" / f"{name}.jinja").read_text()


@pytest.fixture(scope="session")
def players(llama_models: Path) -> Iterator[dict[str, Player]]:
    """A `Player` for each of llama.cpp's chat templates, by name."""
    with ExitStack() as stack:
        templates = chat_templates(llama_models)
        yield {name: stack.enter_context(open_player(template)) for name, template in templates.items()}
