"""Tiny models with random weights, which load in milliseconds and exercise the real llama.cpp."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anyio
import pytest

from benchmarks.llm.shapes import Architecture, Shape, byte_tokens, write_random
from colony.llm import open_model
from colony.llm.files import find


@pytest.fixture(autouse=True)
def lane_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("COLONY_LANE_DIR", str(tmp_path / "lanes"))
    monkeypatch.setenv("COLONY_LANE_QUOTA", "1GiB")
    monkeypatch.delenv("COLONY_MODEL_BUDGET", raising=False)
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
def tiny_vocab() -> dict[str, int]:
    return {text: token for token, text in enumerate([*byte_tokens(), "ĀĀ"])}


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
