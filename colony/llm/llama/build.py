"""The installed build of llama.cpp. Importing this does not load it."""

import functools
import importlib
import importlib.util
import os
from pathlib import Path

from colony.llm.errors import ModelError
from colony.llm.spec import ModelSpec

_CPU_LIBRARIES = "base", "blas", "cpu"


def import_llama() -> None:
    try:
        importlib.import_module("colony.llm.llama.ggml")
    except (AttributeError, ImportError, OSError, RuntimeError) as error:
        raise ModelError(f"llama.cpp cannot be loaded: {error}; reinstall llama-cpp-python") from error


@functools.cache
def gpu_backends() -> list[str]:
    """Return the build's backends other than the CPU's, such as `cuda`.

    This looks at the library's files, since querying a GPU's driver uses some of the card's memory.
    """
    package = importlib.util.find_spec("llama_cpp")
    default = Path(package.origin).with_name("lib") if package and package.origin else None
    folder = os.environ.get("LLAMA_CPP_LIB_PATH") or default
    files = Path(folder).glob("libggml-*") if folder else ()
    return sorted({file.name.split(".")[0].split("-")[1] for file in files}.difference(_CPU_LIBRARIES))


def runs_isolated(spec: ModelSpec) -> bool:
    return bool(gpu_backends()) if spec.isolate is None else spec.isolate
